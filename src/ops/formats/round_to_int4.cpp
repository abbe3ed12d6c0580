#include "ops/formats/round_to_int4.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace tilewright::formats {
namespace {

constexpr float kLowest = -tw::kDefaultZeroPoint, kHighest = tw::kDefaultZeroPoint - 1;

// Indexed by their bits, which is many times faster than load_value.
const std::vector<float>& half_values(DType type) {
  const auto list = [](DType listed) {
    std::vector<float> values(size_t{1} << 16);
    for (size_t i = 0; i < values.size(); ++i) {
      const auto bits = static_cast<uint16_t>(i);
      const double value = load_value(listed, &bits);
      values[i] = std::isfinite(value) ? static_cast<float>(value) : std::numeric_limits<float>::quiet_NaN();
    }
    return values;
  };
  static const auto kBf16 = list(DType::bf16);
  static const auto kFp16 = list(DType::fp16);
  return type == DType::bf16 ? kBf16 : kFp16;
}

int element_for(float weight, float scale) {
  if (scale == 0 || std::isnan(scale)) return tw::kDefaultZeroPoint;
  // The last bit of this float is worth 1, so the addition does the rounding.
  constexpr float kRounder = 0x1.8p23F;
  return static_cast<int>(std::clamp(weight / scale, kLowest, kHighest) + kRounder - kRounder) + tw::kDefaultZeroPoint;
}

}  // namespace

void round_to_int4(const Tensor& weights, int64_t row, const QuantizedMatrix& to) {
  const float* values = half_values(weights.dtype).data();
  const int size = to.format.group;
  const auto* bits = reinterpret_cast<const uint16_t*>(weights.address(row));
  std::byte* pairs = to.values.address(row);
  for (int64_t group = 0; group < to.k / size; ++group, bits += size) {
    float extreme = 0;
    for (int i = 0; i < size; ++i) {
      const float weight = values[bits[i]];
      if (std::abs(weight) > std::abs(extreme) || std::isnan(weight)) extreme = weight;
    }
    store_value(weights.dtype, to.scales.address(row, group), extreme / kLowest);
    const auto scale = static_cast<float>(load_value(weights.dtype, to.scales.address(row, group)));
    for (int i = 0; i < size; i += 2) {
      *pairs++ =
          static_cast<std::byte>(element_for(values[bits[i]], scale) | element_for(values[bits[i + 1]], scale) << 4);
    }
  }
}

}  // namespace tilewright::formats
