#include "backends/gpu/gpu_calls.h"

#include <array>

#include "support/error.h"

namespace tilewright {

void GpuCalls::raise(std::string_view device, std::string_view call, int status) const {
  clear_error();
  const std::string message = fmt::format("{}: {} failed with {} ({})", device, call, error_name(status), status);
  if (status == kIllegalAddress || (status >= kFirstException && status <= kLaunchFailed)) throw KernelFault(message);
  throw Error(status == kOutOfMemory ? ErrorKind::out_of_memory : ErrorKind::device, message);
}

int GpuCalls::start(std::string_view platform) const {
  const int started = init.call(0);
  int count = 0;
  // With no card, some versions of HIP give their reason only when they are asked for the count.
  const int counted = device_count.call(&count);
  if (started == kNoDevice || counted == kNoDevice || (started == 0 && counted == 0 && count == 0)) {
    clear_error();
    fail(ErrorKind::unsupported, "the driver finds no {} device", platform);
  }
  if (started != 0) raise(platform, init.name, started);
  if (counted != 0) raise(platform, device_count.name, counted);
  return count;
}

std::string GpuCalls::bus_id(std::string_view name, int device) const {
  std::array<char, 32> text{};
  check(name, device_bus_id, text.data(), static_cast<int>(text.size()) - 1, device);
  return text.data();
}

std::string GpuCalls::uuid(std::string_view name, int device) const {
  Uuid bytes{};
  check(name, device_uuid, &bytes, device);
  std::string digits;
  for (const unsigned char byte : bytes) digits += fmt::format("{:02x}", byte);
  return digits;
}

}  // namespace tilewright
