#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/emu/fault.h"

namespace tilewright::emu {

// A binary of the host compiler, loaded into the process.
class KernelObject {
 public:
  // Throws a `device` error if the code doesn't load, or has no such entry.
  KernelObject(std::string_view code, std::string_view entry, const tw::emu::Hooks& hooks);

  const std::string& name() const { return name_; }
  const tw::emu::Kernel& kernel() const { return *kernel_; }

  // Like {"templates/common/wave.h:19", "templates/gemm/matrix.h:80"}: the line, then those that called it.
  std::vector<std::string> source_lines(Site site) const;

 private:
  struct Closer {
    void operator()(void* library) const;
  };

  std::string code_;
  std::string name_;
  std::unique_ptr<void, Closer> library_;
  const tw::emu::Kernel* kernel_ = nullptr;
};

}  // namespace tilewright::emu
