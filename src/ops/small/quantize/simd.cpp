#include "ops/small/quantize/simd.h"

#include <algorithm>

#define HWY_TARGET_INCLUDE "ops/small/quantize/simd.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/small/block_quantize-inl.h"
#include "ops/small/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

template <DType kType>
using ValueOf = std::conditional_t<kType == DType::fp32, float, Half>;

// A band is the rows that share their scales.
template <DType kType, DType kCodeType>
void quantize_band(const tw::quantize::Args& args, int block_rows, int block, int64_t band) {
  using Value = ValueOf<kType>;
  const int64_t first_row = band * block_rows;
  const int64_t end_row = std::min<int64_t>(first_row + block_rows, args.m);
  for (int column = 0; column < args.k; column += block) {
    const int count = std::min(block, args.k - column);
    float& scale = *args.scales.at<float>(band, column / block);
    if (block_rows == 1) {
      scale = quantize_block<kType, kCodeType>(args.x.at<Value>(band) + column, count,
                                               args.codes.at<uint8_t>(band) + column, args.rule);
      continue;
    }
    float largest = 0;
    for (int64_t row = first_row; row < end_row; ++row) {
      largest = std::max(largest, largest_finite_magnitude<kType>(args.x.at<Value>(row) + column, count));
    }
    scale = block_scale(kCodeType, largest, args.rule);
    for (int64_t row = first_row; row < end_row; ++row) {
      quantize_values<kType, kCodeType>(args.x.at<Value>(row) + column, count, scale,
                                        args.codes.at<uint8_t>(row) + column);
    }
  }
}

template <class Action>
HWY_INLINE void with_value_type(DType type, const Action& action) {
  if (type == DType::fp32) return action(std::integral_constant<DType, DType::fp32>());
  with_half_type(type, action);
}

void quantize_band_of(const tw::quantize::Args& args, DType type, DType code_type, int block_rows, int block,
                      int64_t band) {
  with_fp8_type(code_type, [&](auto code) HWY_ATTR {
    constexpr DType kCodeType = decltype(code)::value;
    with_value_type(type,
                    [&](auto value) HWY_ATTR { quantize_band<value(), kCodeType>(args, block_rows, block, band); });
  });
}

float largest_in_row_of(const tw::quantize::Args& args, DType type, int64_t row) {
  float largest = 0;
  with_value_type(type, [&](auto value) HWY_ATTR {
    largest = largest_finite_magnitude<value()>(args.x.at<ValueOf<decltype(value)::value>>(row), args.k);
  });
  return largest;
}

float scale_of(DType code_type, float largest_magnitude, tw::ScaleRule rule) {
  return block_scale(code_type, largest_magnitude, rule);
}

void quantize_row_of(const tw::quantize::Args& args, DType type, DType code_type, int64_t row, float scale) {
  with_fp8_type(code_type, [&](auto code) HWY_ATTR {
    constexpr DType kCodeType = decltype(code)::value;
    with_value_type(type, [&](auto value) HWY_ATTR {
      constexpr DType kType = decltype(value)::value;
      quantize_values<kType, kCodeType>(args.x.at<ValueOf<kType>>(row), args.k, scale, args.codes.at<uint8_t>(row));
    });
  });
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(quantize_band_of);
HWY_EXPORT(largest_in_row_of);
HWY_EXPORT(scale_of);
HWY_EXPORT(quantize_row_of);

void quantize(const tw::quantize::Args& args, DType type, DType code_type, int block_rows, int block, int threads) {
  for_rows(
      threads, ceil_div(args.m, block_rows), int64_t{6} * std::min(block_rows, args.m) * args.k,
      [&](int64_t band) { HWY_DYNAMIC_DISPATCH(quantize_band_of)(args, type, code_type, block_rows, block, band); });
}

float largest_in_row(const tw::quantize::Args& args, DType type, int64_t row) {
  return HWY_DYNAMIC_DISPATCH(largest_in_row_of)(args, type, row);
}

float scale_for(DType code_type, float largest_magnitude, tw::ScaleRule rule) {
  return HWY_DYNAMIC_DISPATCH(scale_of)(code_type, largest_magnitude, rule);
}

void quantize_row(const tw::quantize::Args& args, DType type, DType code_type, int64_t row, float scale) {
  HWY_DYNAMIC_DISPATCH(quantize_row_of)(args, type, code_type, row, scale);
}

}  // namespace tilewright::cpu
#endif
