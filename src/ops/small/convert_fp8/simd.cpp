#include "ops/small/convert_fp8/simd.h"

#include "backends/cpu/parallel.h"
#include "templates/formats/fp8_conversion.h"

#define HWY_TARGET_INCLUDE "ops/small/convert_fp8/simd.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/small/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

template <DType kType>
using Fp8 = std::conditional_t<kType == DType::e4m3fn, tw::e4m3fn, tw::e4m3fnuz>;

template <class From, class To>
void convert_row(const tw::convert_fp8::Args& args, int64_t row) {
  const int k = args.k;
  const uint8_t* codes = args.codes.at<uint8_t>(row);
  uint8_t* out_codes = args.out_codes.at<uint8_t>(row);
#pragma omp simd
  for (int i = 0; i < k; ++i) out_codes[i] = tw::converted_code<From, To>(codes[i]);
  if (row % args.block_rows != 0) return;
  const int64_t band = row / args.block_rows;
  for (int64_t across = 0; across * args.block < k; ++across) {
    *args.out_scales.at<float>(band, across) = *args.scales.at<float>(band, across) * tw::kScaleFactor<From, To>;
  }
}

void convert_of(const tw::convert_fp8::Args& args, DType from, DType to, int64_t row) {
  with_fp8_type(from, [&](auto source) HWY_ATTR {
    with_fp8_type(to,
                  [&](auto target) HWY_ATTR { convert_row<Fp8<decltype(source)::value>, Fp8<target()>>(args, row); });
  });
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(convert_of);

void convert_fp8(const tw::convert_fp8::Args& args, DType from, DType to, int threads) {
  for_rows(threads, args.m, int64_t{2} * args.k,
           [&](int64_t row) { HWY_DYNAMIC_DISPATCH(convert_of)(args, from, to, row); });
}

}  // namespace tilewright::cpu
#endif
