#pragma once

#include <array>
#include <cstdint>

#include "core/device_info.h"
#include "templates/common/tensor_map.h"

namespace tilewright {

// What Device::encode makes a tw::TensorMap from. Dimension 0 is the dense one. Copies read zeros outside `sizes`.
struct TensorMapDescription {
  static constexpr int kMaxDimensions = 5;

  const void* base = nullptr;
  int element_bytes = 0;  // 1, 2 or 4
  int rank = 0;
  std::array<int64_t, kMaxDimensions> sizes{};    // in elements
  std::array<int64_t, kMaxDimensions> strides{};  // in bytes; the first is not used
  std::array<int, kMaxDimensions> box{};          // in elements
  int swizzle_bytes = 0;                          // 0, 32, 64 or 128
};

// The rule of cuTensorMapEncodeTiled that `description` breaks, or null. Allocates nothing.
const char* why_unencodable(const TensorMapDescription& description);

// Throws `unsupported` if the device has no TMA, and `invalid_input` if the description breaks a rule.
void require_encodable(const DeviceInfo& device, const TensorMapDescription& description);

}  // namespace tilewright
