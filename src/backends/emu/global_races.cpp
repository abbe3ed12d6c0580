#include "backends/emu/global_races.h"

#include <algorithm>

namespace tilewright::emu {
namespace {

constexpr uint32_t kSeveralBlocks = UINT32_MAX;
constexpr uint32_t kSeveralThreads = kMaxBlockThreads;

}  // namespace

bool GlobalRaces::is_unordered(Stamp earlier, Stamp now, const Party& party) {
  if (earlier.block != now.block) return earlier.block != 0;
  if (earlier.thread == now.thread) return false;
  if (party.clocks == nullptr || earlier.thread == kSeveralThreads) return earlier.time == party.barriers;
  const Moment moment{party.first_fiber + earlier.thread, static_cast<int32_t>(earlier.time)};
  return !party.clocks->knows(party.first_fiber + now.thread, moment);
}

// One stamp that is unordered with whatever either of these is.
GlobalRaces::Stamp GlobalRaces::merge(Stamp earlier, Stamp now, const Party& party) {
  if (!is_unordered(earlier, now, party)) return now;
  return {earlier.block == now.block ? now.block : kSeveralBlocks, party.barriers, kSeveralThreads};
}

std::string GlobalRaces::describe(Access access, Stamp earlier, Stamp now) {
  const char* noun = access == Access::read ? "a read" : access == Access::write ? "a write" : "an atomic";
  const uint32_t thread = earlier.thread;
  const std::string who = thread == kSeveralThreads ? "other threads" : fmt::format("thread {}", thread);
  if (earlier.block == now.block) return fmt::format("{} by {}, with no barrier between", noun, who);
  const std::string block =
      earlier.block == kSeveralBlocks ? "other blocks" : fmt::format("block {}", earlier.block - 1);
  return fmt::format("{} by {} of {}, and blocks run in any order", noun, who, block);
}

std::optional<std::string> GlobalRaces::record(const void* address, size_t bytes, Access access, const Party& party) {
  const int fiber = party.first_fiber + static_cast<int>(party.thread);
  const uint32_t time = party.clocks == nullptr ? party.barriers : party.clocks->now(fiber).tick;
  const Stamp now{party.block + 1, time, party.thread};
  const uintptr_t end = reinterpret_cast<uintptr_t>(address) + bytes;
  for (uintptr_t at = reinterpret_cast<uintptr_t>(address); at < end;) {
    const size_t piece = std::min(end - at, kPageBytes - at % kPageBytes);
    if (auto race = record_in_page(at, piece, access, now, party)) return race;
    at += piece;
  }
  return std::nullopt;
}

std::optional<std::string> GlobalRaces::record_in_page(uintptr_t address, size_t bytes, Access access, Stamp now,
                                                       const Party& party) {
  Shard& shard = shards_[address / kPageBytes % shards_.size()];
  const std::lock_guard lock(shard.mutex);
  Page& page = shard.pages[address / kPageBytes];
  const size_t first = address % kPageBytes;
  for (const Access other : {Access::write, Access::atomic, Access::read}) {
    const auto& stamps = page[static_cast<size_t>(other)];
    // Reads commute with reads, and atomics with atomics.
    if (!stamps || (other == access && access != Access::write)) continue;
    for (size_t at = first; at < first + bytes; ++at) {
      if (is_unordered((*stamps)[at], now, party)) return describe(other, (*stamps)[at], now);
    }
  }
  auto& own = page[static_cast<size_t>(access)];
  if (!own) own = std::make_unique<Stamps>();
  for (size_t at = first; at < first + bytes; ++at) (*own)[at] = merge((*own)[at], now, party);
  return std::nullopt;
}

}  // namespace tilewright::emu
