#include "backends/hip/hip_driver.h"

#include <limits>
#include <utility>

#include "backends/gpu/gpu_device.h"
#include "backends/hip/hip_api.h"
#include "support/error.h"

namespace tilewright {
namespace {

class HipContext : public GpuContext {
 public:
  HipContext(std::shared_ptr<const HipApi> api, std::string name, int device)
      : api_(std::move(api)), name_(std::move(name)), device_(device) {}

  int enter() const override {
    int previous = 0;
    api_->check(name_, api_->current_device, &previous);
    if (previous != device_) api_->check(name_, api_->set_device, device_);
    return previous;
  }

  void leave(int previous) const noexcept override {
    if (previous != device_ && api_->set_device.call(previous) != 0) api_->clear_error();
  }

  // All of it is available without asking.
  void allow_shared_memory(void*, int) const override {}

  // The hardware counts a grid in threads, in 32 bits.
  int64_t max_blocks(int threads) const override { return std::numeric_limits<uint32_t>::max() / threads; }

 private:
  std::shared_ptr<const HipApi> api_;
  std::string name_;
  int device_;
};

class HipDriver : public GpuDriver {
 public:
  explicit HipDriver(std::shared_ptr<const HipApi> api) : api_(std::move(api)), count_(api_->start("hip")) {}

  int device_count() const override { return count_; }

  DeviceInfo describe(int ordinal) const override {
    const std::string name = fmt::format("hip:{}", ordinal);
    HipProperties properties{};
    int version = 0;
    api_->check(name, api_->device_properties, &properties, ordinal);
    api_->check(name, api_->driver_version, &version);
    const std::string arch_and_features = properties.arch.data();
    const std::string arch = arch_and_features.substr(0, arch_and_features.find(':'));
    return describe_card(name, Platform::hip,
                         {.arch = arch,
                          .label = properties.name.data(),
                          .compute_units = properties.compute_units,
                          .shared_bytes = static_cast<int>(properties.shared_bytes),
                          .memory_bytes = static_cast<int64_t>(properties.memory_bytes),
                          .cache_bytes = properties.l2_bytes,
                          .driver_version = version,
                          .bus_id = api_->bus_id(name, ordinal),
                          .uuid = api_->uuid(name, ordinal)});
  }

  std::unique_ptr<Device> open(int ordinal) const override {
    DeviceInfo info = describe(ordinal);
    auto context = std::make_unique<HipContext>(api_, info.name, ordinal);
    return std::make_unique<GpuDevice>(std::move(info), api_, std::move(context));
  }

 private:
  std::shared_ptr<const HipApi> api_;
  int count_;
};

std::filesystem::path find_runtime() {
  const auto found = find_libraries(rocm_search("libamdhip64.so"));
  if (found.empty()) fail(ErrorKind::unsupported, "libamdhip64.so, the HIP runtime of ROCm 6 or later, was not found");
  return found.front();
}

}  // namespace

std::unique_ptr<GpuDriver> load_hip_driver(const std::filesystem::path& library) {
  const SharedLibrary runtime(library.empty() ? find_runtime() : library);
  auto api = std::make_shared<HipApi>();
#define TW_BIND(member, symbol) runtime.bind(api->member, #symbol);
  TW_HIP_ENTRY_POINTS(TW_BIND)
#undef TW_BIND
  return std::make_unique<HipDriver>(std::move(api));
}

}  // namespace tilewright
