#include "ops/formats/round_to_fp8.h"

#include <algorithm>
#include <array>
#include <limits>

#include "backends/cpu/parallel.h"
#include "support/arithmetic.h"

#define HWY_TARGET_INCLUDE "ops/formats/round_to_fp8.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/small/block_quantize-inl.h"
#include "ops/small/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

constexpr int kCandidateScales = 8;

// Of rounding to E4M3's three fraction bits. Its subnormals are too small to count.
HWY_INLINE Floats rounding_error(Floats values) {
  constexpr int kLastPlace = 1 << 20;
  const hn::RebindToSigned<decltype(kFloats)> ints;
  const auto bits = hn::Add(hn::BitCast(ints, values), hn::Set(ints, kLastPlace / 2));
  return hn::Sub(hn::BitCast(kFloats, hn::And(bits, hn::Set(ints, -kLastPlace))), values);
}

template <DType kType>
double squared_error(const Tensor& block, float scale) {
  const Floats reciprocal = splat(1 / scale);
  double total = 0;
  for (int64_t row = 0; row < block.shape[0]; ++row) {
    Floats sums = splat(0);
    for (int64_t i = 0; i < block.shape[1]; i += kLanes) {
      const Floats values = load_first<kType>(block.address(row, i), block.shape[1] - i);
      const Floats error = rounding_error(hn::IfThenElseZero(is_finite(values), hn::Mul(values, reciprocal)));
      sums = hn::MulAdd(error, error, sums);
    }
    total += sum_of(sums);
  }
  return total * scale * scale;
}

template <DType kType>
float best_scale(const Tensor& block, DType fp8) {
  float largest = 0;
  for (int64_t row = 0; row < block.shape[0]; ++row) {
    largest = std::max(largest, largest_finite_magnitude<kType>(block.address(row), block.shape[1]));
  }
  std::array<float, kCandidateScales> scales{};
  std::array<double, kCandidateScales> errors{};
  for (int i = 0; i < kCandidateScales; ++i) {
    const float headroom = 1 + static_cast<float>(i) / kCandidateScales;
    scales[i] = block_scale(fp8, std::min(largest * headroom, std::numeric_limits<float>::max()), {});
    errors[i] = squared_error<kType>(block, scales[i]);
  }
  return scales[std::ranges::min_element(errors) - errors.begin()];
}

float round_block(const Tensor& block, const Tensor& codes) {
  float scale = 0;
  with_half_type(block.dtype, [&](auto type) HWY_ATTR {
    constexpr DType kType = decltype(type)::value;
    scale = best_scale<kType>(block, codes.dtype);
    with_fp8_type(codes.dtype, [&](auto fp8) HWY_ATTR {
      for (int64_t row = 0; row < block.shape[0]; ++row) {
        quantize_values<kType, decltype(fp8)::value>(block.address(row), block.shape[1], scale, codes.address(row));
      }
    });
  });
  return scale;
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {
HWY_EXPORT(round_block);
float round_block_to_fp8(const Tensor& block, const Tensor& codes) {
  return HWY_DYNAMIC_DISPATCH(round_block)(block, codes);
}
}  // namespace tilewright::cpu

namespace tilewright::formats {

void round_to_fp8(const Tensor& weights, const QuantizedMatrix& to, int threads) {
  const int64_t side = to.format.group, n = weights.shape[0], k = weights.shape[1], across = ceil_div(k, side);
  // Each candidate reads the block.
  constexpr int64_t kBytesOfWeight = 16;
  cpu::for_rows(threads, ceil_div(n, side) * across, kBytesOfWeight * side * side, [&](int64_t block) {
    const int64_t row = block / across * side, column = block % across * side;
    const auto part = [&](const Tensor& all) {
      return all.slice(0, row, std::min(side, n - row)).slice(1, column, std::min(side, k - column));
    };
    *reinterpret_cast<float*>(to.scales.address(row / side, column / side)) =
        cpu::round_block_to_fp8(part(weights), part(to.values));
  });
}

}  // namespace tilewright::formats
#endif
