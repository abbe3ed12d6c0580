#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "backends/emu/fault.h"

namespace tilewright::emu {

// A binary of the host compiler, loaded into the process. Safe across threads.
class KernelObject {
 public:
  // Throws a `device` error if the code doesn't load, or has no such entry.
  KernelObject(std::string_view code, std::string_view entry, const tw::emu::Hooks& hooks);

  const std::string& name() const { return name_; }
  const tw::emu::Kernel& kernel() const { return *kernel_; }

  // Like "templates/common/wave.h:19\n    from templates/gemm/matrix/kernel.h:80": the line, then those that called it.
  // Where that is not known, the site's offset in the binary.
  std::string trace(Site site) const;
  // Whether two sites may be copies of one call, which the host compiler is free to make.
  bool same_source(Site a, Site b) const;

 private:
  struct Closer {
    void operator()(void* library) const;
  };

  std::string offset_of(Site site) const;
  // Empty if they are not known.
  const std::vector<std::string>& source_lines(Site site) const;
  std::vector<std::string> ask_addr2line(Site site) const;

  std::string code_;
  std::string name_;
  std::unique_ptr<void, Closer> library_;
  const tw::emu::Kernel* kernel_ = nullptr;
  mutable std::mutex mutex_;
  mutable std::map<Site, std::vector<std::string>> source_lines_;
};

}  // namespace tilewright::emu
