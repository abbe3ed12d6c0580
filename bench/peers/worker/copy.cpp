// The ceiling on bandwidth: a large copy within the device. It is the same beside every problem.
#include <algorithm>

#include "bench/peers/cold_bytes.h"
#include "bench/peers/worker/rotation.h"
#include "plan/checking/test_case.h"

namespace tilewright::peers {
namespace {

size_t bytes_to_copy(const DeviceInfo& device) {
  return device.platform == Platform::cpu ? cold_bytes(device) / 2
                                          : std::min(2 * cold_bytes(device), device.memory_bytes / 32);
}

class Copy final : public Subject {
 public:
  explicit Copy(const Job& job)
      : device_(job.runtime.device()),
        stream_(job.stream),
        from_(device_, bytes_to_copy(device_.info())),
        to_(device_, from_.bytes()) {
    std::vector<uint64_t> words(1 << 13);
    std::ranges::generate(words, [random = Random(0)]() mutable { return random.bits(); });
    const size_t bytes = std::min(words.size() * sizeof(uint64_t), from_.bytes());
    device_.copy_to_device(from_.data(), words.data(), bytes, stream_);
    repeat_on_device(device_, from_, bytes, stream_);
  }

  Description describe() const override {
    return {.variants = {fmt::format("a copy of {} MiB", from_.bytes() >> 20)}, .copied_bytes = 2.0 * from_.bytes()};
  }

  void launch(int /*variant*/) override { device_.copy_within_device(to_.data(), from_.data(), to_.bytes(), stream_); }

 private:
  Device& device_;
  Stream stream_;
  DeviceBuffer from_;
  DeviceBuffer to_;
};

}  // namespace

std::unique_ptr<Subject> make_copy(const Job& job) { return std::make_unique<Copy>(job); }

}  // namespace tilewright::peers
