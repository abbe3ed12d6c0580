#include "ops/small/quantize/simd.h"

#include <algorithm>

#include "backends/cpu/parallel.h"

#define HWY_TARGET_INCLUDE "ops/small/quantize/simd.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/small/block_quantize-inl.h"
#include "ops/small/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

// A band is the rows that share their scales.
template <DType kType, DType kCodeType>
void quantize_band(const tw::quantize::Args& args, int block_rows, int block, int64_t band) {
  using Value = std::conditional_t<kType == DType::fp32, float, Half>;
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

void quantize_of(const tw::quantize::Args& args, DType type, DType code_type, int block_rows, int block, int64_t band) {
  with_fp8_type(code_type, [&](auto code) HWY_ATTR {
    constexpr DType kCodeType = decltype(code)::value;
    if (type == DType::fp32) return quantize_band<DType::fp32, kCodeType>(args, block_rows, block, band);
    with_half_type(type, [&](auto half) HWY_ATTR { quantize_band<half(), kCodeType>(args, block_rows, block, band); });
  });
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(quantize_of);

void quantize(const tw::quantize::Args& args, DType type, DType code_type, int block_rows, int block, int threads) {
  for_rows(threads, ceil_div(args.m, block_rows), int64_t{6} * block_rows * args.k,
           [&](int64_t band) { HWY_DYNAMIC_DISPATCH(quantize_of)(args, type, code_type, block_rows, block, band); });
}

}  // namespace tilewright::cpu
#endif
