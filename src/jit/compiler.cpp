#include "jit/compiler.h"

#include "jit/hiprtc.h"
#include "jit/host_compiler.h"
#include "jit/nvrtc.h"
#include "support/error.h"

namespace tilewright {

Compilers find_compilers(Platform platform) {
  switch (platform) {
    case Platform::cuda: return find_nvrtc();
    case Platform::hip: return find_hiprtc();
    case Platform::emu: return {find_host_compiler()};
    case Platform::cpu: break;
  }
  fail(ErrorKind::internal, "cpu has no run-time compiler");
}

std::vector<std::string> compiler_options(const DeviceInfo& device) {
  switch (device.platform) {
    case Platform::cuda: return nvrtc_options(device.target);
    case Platform::hip: return hiprtc_options(device.target);
    case Platform::emu: return host_compiler_options();
    case Platform::cpu: break;
  }
  fail(ErrorKind::internal, "cpu has no run-time compiler");
}

}  // namespace tilewright
