#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "templates/arch/emu/hooks.h"

namespace tilewright::emu {

using tw::emu::MatrixOp;
using tw::emu::Quad;
using tw::emu::Site;

constexpr int kMaxBlockThreads = 1024;
constexpr int kMaxClusterThreads = 2 * kMaxBlockThreads;
constexpr int kMaxWaveSize = 64;
constexpr int kHopperWaveSize = 32;
constexpr int kWarpgroupWaves = 4;
constexpr int kWarpgroupThreads = kWarpgroupWaves * kHopperWaveSize;

enum class Access { read, write, atomic, async_write };

// What a detector throws. It never crosses the kernel's frames: the hook that the thread called catches it.
struct Fault {
  std::string what;           // a predicate of the thread, such as "reads 4 bytes at ..."
  Site other_site = nullptr;  // of the other party to a race or a divergence
};

struct Report {
  Fault fault;
  int64_t block = 0;
  int thread = 0;
  Site site = nullptr;
  std::vector<Report> others;  // the other waits of a deadlock
};

template <class... Args>
[[noreturn]] __attribute__((noinline, cold)) void fault(fmt::format_string<Args...> format, Args&&... args) {
  throw Fault{fmt::format(format, std::forward<Args>(args)...)};
}

// Like "reads 4 bytes".
inline std::string describe(Access access, size_t bytes) {
  const char* verb = access == Access::read ? "reads" : access == Access::atomic ? "adds atomically to" : "writes";
  return fmt::format("{} {} byte{}", verb, bytes, bytes == 1 ? "" : "s");
}

}  // namespace tilewright::emu
