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
  int spill_bytes = 0;
  double seconds = 0;  // that compiling took, when it happened
  bool from_cache = false;
};

// Safe across threads.
class Compiler {
 public:
  virtual ~Compiler() = default;

  // For people and config files, like "NVRTC 13.0".
  virtual std::string label() const = 0;
  // Tells apart any two builds of a compiler, and holds no path.
  virtual std::string identity() const = 0;
  // Why this compiler can't serve the device's architecture or driver.
  virtual std::optional<std::string> why_unsuitable(const DeviceInfo& device) const = 0;
  // Throws a `compile` error with the compiler's log.
  virtual Binary compile(const std::string& translation_unit, const Target& target,
                         const std::vector<std::string>& options) const = 0;
};

}  // namespace tilewright
