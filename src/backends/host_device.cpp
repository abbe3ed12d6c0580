#include "backends/host_device.h"

#include <cstdlib>
#include <cstring>

#include "support/error.h"

namespace tilewright {
namespace {

struct PastEvent final : Event {
  void record(Stream) override {}
  void wait() override {}
};

}  // namespace

void* HostDevice::allocate(size_t bytes) {
  constexpr size_t kAlignment = 256;
  void* memory = nullptr;
  if (posix_memalign(&memory, kAlignment, bytes) != 0) {
    fail(ErrorKind::out_of_memory, "{}: cannot allocate {} bytes", info().name, bytes);
  }
  return memory;
}

void HostDevice::release(void* memory) noexcept { std::free(memory); }

void HostDevice::copy_to_device(void* to, const void* from, size_t bytes, Stream stream) {
  copy_within_device(to, from, bytes, stream);
}

void HostDevice::copy_to_host(void* to, const void* from, size_t bytes, Stream stream) {
  copy_within_device(to, from, bytes, stream);
}

void HostDevice::start_copy_to_device(void* to, const void* from, size_t bytes, Stream stream) {
  copy_to_device(to, from, bytes, stream);
}

void HostDevice::start_copy_to_host(void* to, const void* from, size_t bytes, Stream stream) {
  copy_to_host(to, from, bytes, stream);
}

void HostDevice::copy_within_device(void* to, const void* from, size_t bytes, Stream) {
  if (bytes != 0) std::memcpy(to, from, bytes);
}

void HostDevice::fill(void* to, uint8_t byte, size_t bytes, Stream) {
  if (bytes != 0) std::memset(to, byte, bytes);
}

std::unique_ptr<Event> HostDevice::create_event() { return std::make_unique<PastEvent>(); }

std::unique_ptr<Graph> HostDevice::capture(Stream, const std::function<void()>&) {
  fail(ErrorKind::unsupported, "{} captures no graphs", info().name);
}

}  // namespace tilewright
