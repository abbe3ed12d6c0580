#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/device_info.h"

namespace tilewright {

struct Binary {
  std::string code;      // a cubin, an AMD code object, or a shared object for `emu`
  std::string hash;      // of `code`; the Jit fills it in
  std::string compiler;  // Compiler::label()
  int registers = 0;
  int spill_bytes = 0;  // of each thread's values, kept in memory because they didn't fit or stay in registers
  int min_driver = 0;   // the oldest that can load it, as in DeviceInfo::driver_version
  double seconds = 0;   // that compiling took, when it happened
  bool from_cache = false;
  std::string cache_name;             // its path within a cache; the Jit fills it in
  std::vector<std::string> warnings;  // of lost speed, such as serialised wgmma; one line each
};

// Safe across threads.
class Compiler {
 public:
  virtual ~Compiler() = default;

  // For people and config files, like "NVRTC 13.0".
  virtual std::string label() const = 0;
  // Where it is installed, for people.
  virtual std::string location() const { return {}; }
  // Tells apart any two builds of a compiler, and holds no path. A warm cache needs nothing else, so it must be cheap.
  virtual std::string identity() const = 0;
  // Why this compiler can't serve the device's architecture or driver.
  virtual std::optional<std::string> why_unsuitable(const DeviceInfo& device) const = 0;
  // Throws a `compile` error with the compiler's log.
  virtual Binary compile(const std::string& translation_unit, const Target& target,
                         const std::vector<std::string>& options) const = 0;
};

// Best first.
using Compilers = std::vector<std::shared_ptr<const Compiler>>;

// The compilers that are installed for a platform. None is loaded yet. Throws `unsupported`, saying what to install,
// if there are none.
Compilers find_compilers(Platform platform);

// The same for every compiler of the device's platform, so that they can be part of a cache key.
std::vector<std::string> compiler_options(const DeviceInfo& device);

}  // namespace tilewright
