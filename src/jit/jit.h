#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "jit/compiler.h"
#include "jit/kernel_source.h"
#include "support/environment.h"

namespace tilewright {

// Equal for sources that give the same binary on any one device. Far cheaper than the translation unit.
std::string identity_of(const KernelSource& source);

// Turns templates into binaries, through a cache in memory and on disk. Safe across threads and processes.
class Jit {
 public:
  using CompilerSearch = std::function<Compilers(Platform)>;

  // With an empty path, or one that can't be written, new entries stay in memory.
  explicit Jit(std::filesystem::path cache_folder = default_cache_folder(), CompilerSearch search = find_compilers);
  virtual ~Jit();

  // Throws `compile`, or `unsupported` if no compiler suits the device and the cache has nothing for it.
  virtual std::shared_ptr<const Binary> build(const KernelSource& source, const DeviceInfo& device);

  // Compiles what is missing, several at a time, and calls `on_ready` with each index in turn once `build` has nothing
  // left to compile for it. It uses processes, since hipRTC holds one lock through a whole compile, so it is only for a
  // program that has no other thread. A compiler that crashes costs one binary.
  void build_ahead(std::span<const KernelSource> sources, const DeviceInfo& device, int processes,
                   const std::function<void(size_t)>& on_ready);

  // Small texts, such as self-check verdicts, that are kept beside the binaries.
  virtual std::optional<std::string> recall(std::string_view key);
  void remember(std::string_view key, std::string_view text);
  // The file that `remember` writes; empty if there is no cache on disk.
  std::filesystem::path file_of(std::string_view key) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilewright
