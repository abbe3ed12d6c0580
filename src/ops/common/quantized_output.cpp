#include "ops/common/quantized_output.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/small/quant_max.h"

namespace tilewright {
namespace {

// Of the numbers that round to `value`, the nearest to `wanted`.
double nearest_rounding_to(DType fp8, double value, double wanted) {
  if (!std::isfinite(value) || !std::isfinite(wanted)) return value;
  const double smallest_normal = fp8 == DType::e4m3fn ? 0x1p-6 : 0x1p-7;
  // Steps are half as long below a power of two.
  const double inside = std::abs(std::nextafter(value, wanted));
  const double half_step = std::ldexp(1.0, std::ilogb(std::max(inside, smallest_normal)) - 4);
  return std::clamp(wanted, value - half_step, value + half_step);
}

bool is_power_of_two(double value) {
  int exponent = 0;
  return std::frexp(value, &exponent) == 0.5;
}

}  // namespace

std::vector<double> before_quantizing(DType fp8, int block, std::span<const double> values,
                                      std::span<const double> scales, std::span<const double> expected, bool pow2) {
  constexpr double kSmallestScale = std::numeric_limits<float>::min();
  // A block's largest magnitude, over its scale, lies between these.
  const double top = small::quant_max(fp8);
  const double bottom = pow2 ? top / 2 : top;
  std::vector<double> row(values.size(), std::numeric_limits<double>::quiet_NaN());
  for (size_t first = 0; first < values.size(); first += block) {
    const size_t end = std::min(first + block, values.size());
    const double scale = scales[first / block];
    size_t largest = end;
    for (size_t i = first; i < end; ++i) {
      if (!(std::abs(values[i]) >= bottom && std::abs(values[i]) <= top)) continue;
      if (largest == end || std::abs(expected[i]) > std::abs(expected[largest])) largest = i;
    }
    if (!(largest == end ? scale == kSmallestScale : scale >= kSmallestScale)) continue;
    if (pow2 && !is_power_of_two(scale)) continue;
    for (size_t i = first; i < end; ++i) row[i] = scale * nearest_rounding_to(fp8, values[i], expected[i] / scale);
    if (largest != end) {
      row[largest] = std::copysign(std::clamp(std::abs(row[largest]), scale * bottom, scale * top), values[largest]);
    }
  }
  return row;
}

std::vector<double> before_saturating(DType fp8, std::span<const double> values, double scale,
                                      std::span<const double> expected) {
  std::vector<double> row(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const double wanted = expected[i] / scale;
    const bool saturated = std::abs(values[i]) == fp8_maximum(fp8) && wanted / values[i] > 1;
    row[i] = saturated ? expected[i] : scale * nearest_rounding_to(fp8, values[i], wanted);
  }
  return row;
}

}  // namespace tilewright
