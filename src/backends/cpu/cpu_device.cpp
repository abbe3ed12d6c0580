#include "backends/cpu/cpu_device.h"

#include <chrono>

#include "backends/cpu/machine.h"
#include "backends/host_device.h"
#include "support/error.h"

namespace tilewright {
namespace {

DeviceInfo describe_cpu() {
  DeviceInfo info{.name = "cpu", .platform = Platform::cpu};
  info.target = host_target(cpu::instruction_set(), cpu::has_bf16_dot());
  info.label = cpu::model_name();
  const int threads = cpu::usable_threads();
  info.compute_units = cpu::own_share_of(threads);
  // Ranks that share the processor keep its key, as they would a GPU's, and so find what `tune` stored for it.
  info.key = cpu::device_key(info.target.arch, info.label, threads);
  info.memory_bytes = cpu::usable_memory_bytes();
  info.last_level_cache_bytes = cpu::last_level_cache_bytes();
  return info;
}

class CpuDevice final : public HostDevice {
 public:
  const DeviceInfo& info() const override { return info_; }

  Function load(std::string_view, std::string_view entry, int, int) override {
    fail(ErrorKind::internal, "cpu: cannot load {}; its kernels are part of the library", entry);
  }

  void launch(const Function&, int64_t, const void*, size_t, Stream) override {
    fail(ErrorKind::internal, "cpu: cannot launch a GPU kernel");
  }

  double time_us(Stream, const std::function<void()>& enqueue) override {
    const auto start = std::chrono::steady_clock::now();
    enqueue();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  DeviceInfo info_ = describe_cpu();
};

}  // namespace

std::unique_ptr<Device> open_cpu_device() { return std::make_unique<CpuDevice>(); }

}  // namespace tilewright
