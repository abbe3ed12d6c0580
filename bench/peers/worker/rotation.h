#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/device.h"
#include "bench/peers/worker/subject.h"

namespace tilewright::peers {

// Copies of some buffers on the device, used in turn, so that a launch finds none of its own in the caches.
class Rotation {
 public:
  // Each is aligned to 256 bytes. The buffers must outlive the rotation.
  Rotation(const Job& job, std::vector<std::span<std::byte>> buffers);

  void advance() { current_ = (current_ + 1) % copies_; }
  // In the current copy.
  std::byte* address(size_t buffer) const { return memory_.data() + current_ * copy_bytes_ + offsets_[buffer]; }
  void upload(size_t buffer) const;
  void download(size_t buffer) const;

 private:
  Device& device_;
  Stream stream_;
  std::vector<std::span<std::byte>> buffers_;
  std::vector<size_t> offsets_;
  size_t copies_;
  size_t copy_bytes_ = 0;
  size_t current_ = 0;
  DeviceBuffer memory_;
};

// Repeats the first `bytes` of `memory` until it is full.
void repeat_on_device(Device& device, const DeviceBuffer& memory, size_t bytes, Stream stream);

inline std::span<std::byte> bytes_of(const Tensor& tensor) {
  return {tensor.as<std::byte>(), tensor.data == nullptr ? 0 : static_cast<size_t>(tensor.extent_bytes())};
}

}  // namespace tilewright::peers
