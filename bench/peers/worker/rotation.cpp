#include "bench/peers/worker/rotation.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "support/arithmetic.h"

namespace tilewright::peers {

Rotation::Rotation(const Job& job, std::vector<std::span<std::byte>> buffers)
    : device_(job.runtime.device()), stream_(job.stream), buffers_(std::move(buffers)), copies_(job.copies) {
  for (const std::span<std::byte> buffer : buffers_) {
    offsets_.push_back(copy_bytes_);
    copy_bytes_ += round_up(std::max<int64_t>(std::ssize(buffer), 1), 256);
  }
  memory_ = DeviceBuffer(device_, copies_ * copy_bytes_);
  for (size_t buffer = 0; buffer < buffers_.size(); ++buffer) upload(buffer);
  repeat_on_device(device_, memory_, copy_bytes_, stream_);
}

void Rotation::upload(size_t buffer) const {
  device_.copy_to_device(address(buffer), buffers_[buffer].data(), buffers_[buffer].size(), stream_);
}

void Rotation::download(size_t buffer) const {
  device_.copy_to_host(buffers_[buffer].data(), address(buffer), buffers_[buffer].size(), stream_);
}

void repeat_on_device(Device& device, const DeviceBuffer& memory, size_t bytes, Stream stream) {
  for (size_t done = bytes; done < memory.bytes(); done *= 2) {
    device.copy_within_device(memory.data() + done, memory.data(), std::min(done, memory.bytes() - done), stream);
  }
}

}  // namespace tilewright::peers
