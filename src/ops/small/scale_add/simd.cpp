#include "ops/small/scale_add/simd.h"

#include "backends/cpu/parallel.h"

#define HWY_TARGET_INCLUDE "ops/small/scale_add/simd.cpp"
#include "backends/cpu/foreach_target.h"

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

template <DType kType>
void scale_add_row(const tw::scale_add::Args& args, int64_t token, int head) {
  const Floats scale = splat(args.scale_of(token));
  const uint16_t* x = args.x.at<uint16_t>(token, head);
  const uint16_t* y = args.y.data == nullptr ? nullptr : args.y.at<uint16_t>(token, head);
  uint16_t* out = args.out.at<uint16_t>(token, head);
  for (int i = 0; i < args.hidden; i += kLanes) {
    const int count = args.hidden - i;
    const Floats scaled = hn::Mul(load_first<kType>(x + i, count), scale);
    store_first<kType>(y == nullptr ? scaled : hn::Add(scaled, load_first<kType>(y + i, count)), out + i, count);
  }
}

void scale_add_token(const tw::scale_add::Args& args, DType type, int64_t token) {
  for (int head = 0; head < args.heads; ++head) {
    type == DType::bf16 ? scale_add_row<DType::bf16>(args, token, head) : scale_add_row<DType::fp16>(args, token, head);
  }
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(scale_add_token);

void scale_add(const tw::scale_add::Args& args, DType type, int threads) {
  for_rows(threads, args.tokens, int64_t{6} * args.heads * args.hidden,
           [&](int64_t token) { HWY_DYNAMIC_DISPATCH(scale_add_token)(args, type, token); });
}

}  // namespace tilewright::cpu
#endif
