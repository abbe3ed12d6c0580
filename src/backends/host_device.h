#pragma once

#include "backends/device.h"

namespace tilewright {

// What `cpu` and `emu` share: memory is the host's, and every call finishes before it returns.
class HostDevice : public Device {
 public:
  void* allocate(size_t bytes) override;
  void release(void* memory) noexcept override;
  void* allocate_pinned(size_t bytes) override { return allocate(bytes); }
  void release_pinned(void* memory) noexcept override { release(memory); }
  bool shares_host_memory() const override { return true; }

  void copy_to_device(void* to, const void* from, size_t bytes, Stream stream) override;
  void copy_to_host(void* to, const void* from, size_t bytes, Stream stream) override;
  void start_copy_to_device(void* to, const void* from, size_t bytes, Stream stream) override;
  void start_copy_to_host(void* to, const void* from, size_t bytes, Stream stream) override;
  void copy_within_device(void* to, const void* from, size_t bytes, Stream stream) override;
  void fill(void* to, uint8_t byte, size_t bytes, Stream stream) override;

  Stream create_stream() override { return nullptr; }
  void destroy_stream(Stream) noexcept override {}
  void synchronize(Stream) override {}
  std::unique_ptr<Event> create_event() override;
  std::unique_ptr<Graph> capture(Stream stream, const std::function<void()>& enqueue) override;
};

}  // namespace tilewright
