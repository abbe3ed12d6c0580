#include "backends/cuda/cuda_driver.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "backends/cuda/cuda_api.h"
#include "backends/gpu/gpu_device.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/log.h"

namespace tilewright {
namespace {

// Every kernel then waits for the one before it by itself; see TW_KERNEL in templates/arch/cuda/primitives.h.
bool uses_pdl(const CudaApi& api, const DeviceInfo& card) {
  // Earlier drivers can't capture such a launch in a graph.
  constexpr int kFirstDriver = 12030;
  return card.target.has(Feature::dependent_launch) && card.driver_version >= kFirstDriver &&
         api.launch_with_attributes.call != nullptr && environment_variable("TILEWRIGHT_EARLY_LAUNCH") != "0";
}

bool uses_mps(const CudaApi& api, int device) {
  int answer = 0;
  if (api.device_attribute.call(&answer, CudaApi::kUsesMps, device) == 0) return answer != 0;
  // An older driver doesn't say, but it connects to any daemon that has this pipe.
  const std::filesystem::path pipes = environment_variable("CUDA_MPS_PIPE_DIRECTORY").value_or("/tmp/nvidia-mps");
  std::error_code unreadable;
  return exists(pipes / "control", unreadable);
}

class CudaContext : public GpuContext {
 public:
  CudaContext(std::shared_ptr<const CudaApi> api, const DeviceInfo& card, int device)
      : api_(std::move(api)), name_(card.name), device_(device), uses_pdl_(uses_pdl(*api_, card)) {
    int callers_device = -1;
    api_->check(name_, api_->current_context, &context_);
    if (context_ != nullptr) api_->check(name_, api_->current_device, &callers_device);
    retained_ = callers_device != device_;
    if (retained_) api_->check(name_, api_->retain_primary_context, &context_, device_);
  }
  ~CudaContext() override {
    if (retained_) api_->release_primary_context.call(device_);
  }
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;

  int enter() const override {
    void* current = nullptr;
    api_->check(name_, api_->current_context, &current);
    if (current == context_) return kAlreadyCurrent;
    api_->check(name_, api_->push_context, context_);
    return kPushed;
  }

  void leave(int entered) const noexcept override {
    void* popped = nullptr;
    if (entered == kPushed) api_->pop_context.call(&popped);
  }

  void allow_shared_memory(void* function, int bytes) const override {
    constexpr int kAllowedByDefault = 48 * 1024;
    if (bytes <= kAllowedByDefault) return;
    api_->check(name_, api_->set_function_attribute, function, CudaApi::kDynamicSharedBytes, bytes);
  }

  int64_t max_blocks(int) const override { return std::numeric_limits<int32_t>::max(); }

  bool launch_with_pdl(const Function& function, unsigned blocks, void** arguments, Stream stream) const override {
    if (!uses_pdl_) return false;
    static constexpr CudaApi::LaunchAttribute kPdl{CudaApi::kProgrammaticSerialization, {1}};
    const CudaApi::LaunchConfig config{.grid = {blocks, 1, 1},
                                       .block = {static_cast<unsigned>(function.threads), 1, 1},
                                       .shared_bytes = static_cast<unsigned>(function.shared_bytes),
                                       .stream = stream,
                                       .attributes = &kPdl,
                                       .attribute_count = 1};
    api_->check(name_, api_->launch_with_attributes, &config, function.handle, arguments, nullptr);
    return true;
  }

  std::optional<tw::TensorMap> encode(const TensorMapDescription& description) const override {
    if (api_->encode_tensor_map.call == nullptr) return std::nullopt;
    constexpr int kMax = TensorMapDescription::kMaxDimensions;
    constexpr std::array<uint32_t, kMax> kEveryElement{1, 1, 1, 1, 1};
    std::array<uint64_t, kMax> sizes{};
    std::array<uint64_t, kMax> strides{};  // the driver's start at dimension 1
    std::array<uint32_t, kMax> box{};
    std::ranges::copy(description.sizes, sizes.begin());
    std::copy(description.strides.begin() + 1, description.strides.end(), strides.begin());
    std::ranges::copy(description.box, box.begin());
    const int type = std::countr_zero(static_cast<unsigned>(description.element_bytes));
    const auto swizzle = static_cast<int>(std::bit_width(static_cast<unsigned>(description.swizzle_bytes) / 32));
    tw::TensorMap map{};
    api_->check(name_, api_->encode_tensor_map, &map, type, static_cast<uint32_t>(description.rank),
                const_cast<void*>(description.base), sizes.data(), strides.data(), box.data(), kEveryElement.data(),
                CudaApi::kNoInterleave, swizzle, CudaApi::kPromoteTo128Bytes, CudaApi::kFillWithZeros);
    return map;
  }

 private:
  static constexpr int kAlreadyCurrent = 0;
  static constexpr int kPushed = 1;

  std::shared_ptr<const CudaApi> api_;
  std::string name_;
  int device_;
  bool uses_pdl_;
  void* context_ = nullptr;
  bool retained_ = false;
};

class CudaDriver : public GpuDriver {
 public:
  explicit CudaDriver(std::shared_ptr<const CudaApi> api) : api_(std::move(api)), count_(api_->start("cuda")) {}

  int device_count() const override { return count_; }

  DeviceInfo describe(int ordinal) const override {
    const std::string name = fmt::format("cuda:{}", ordinal);
    const int device = device_at(name, ordinal);
    const auto attribute = [&](int which) {
      int value = 0;
      api_->check(name, api_->device_attribute, &value, which, device);
      return value;
    };
    std::array<char, 256> label{};
    size_t memory_bytes = 0;
    int version = 0;
    api_->check(name, api_->device_name, label.data(), static_cast<int>(label.size()) - 1, device);
    api_->check(name, api_->device_memory, &memory_bytes, device);
    api_->check(name, api_->driver_version, &version);
    return describe_card(name, Platform::cuda,
                         {.arch = fmt::format("sm_{}{}", attribute(CudaApi::kMajor), attribute(CudaApi::kMinor)),
                          .label = label.data(),
                          .compute_units = attribute(CudaApi::kMultiprocessors),
                          .shared_bytes = attribute(CudaApi::kMaxSharedBytes),
                          .memory_bytes = static_cast<int64_t>(memory_bytes),
                          .cache_bytes = attribute(CudaApi::kL2Bytes),
                          .driver_version = version,
                          .bus_id = api_->bus_id(name, device),
                          .uuid = api_->uuid(name, device),
                          .unit = ComputeUnit{attribute(CudaApi::kSmSharedBytes), attribute(CudaApi::kSmRegisters),
                                              attribute(CudaApi::kSmThreads), attribute(CudaApi::kSmBlocks),
                                              attribute(CudaApi::kReservedSharedBytes)},
                          .has_unified_memory = attribute(CudaApi::kIntegrated) != 0,
                          .uses_mps = uses_mps(*api_, device)});
  }

  std::unique_ptr<Device> open(int ordinal) const override {
    DeviceInfo info = describe(ordinal);
    auto context = std::make_unique<CudaContext>(api_, info, device_at(info.name, ordinal));
    return std::make_unique<GpuDevice>(std::move(info), api_, std::move(context));
  }

 private:
  int device_at(const std::string& name, int ordinal) const {
    int device = 0;
    api_->check(name, api_->get_device, &device, ordinal);
    return device;
  }

  std::shared_ptr<const CudaApi> api_;
  int count_;
};

}  // namespace

std::unique_ptr<GpuDriver> load_cuda_driver(const std::filesystem::path& library) {
  // Never libcuda.so, which may be the toolkit's stub.
  const SharedLibrary driver(library.empty() ? "libcuda.so.1" : library);
  auto api = std::make_shared<CudaApi>();
#define TW_BIND(member, symbol) driver.bind(api->member, #symbol);
  TW_CUDA_ENTRY_POINTS(TW_BIND)
  try {
    TW_OPTIONAL_CUDA_ENTRY_POINTS(TW_BIND)
  } catch (const Error& error) {
    log_at(LogLevel::info, "{}", error.what());
  }
#undef TW_BIND
  return std::make_unique<CudaDriver>(std::move(api));
}

}  // namespace tilewright
