#include "ops/small/softcap/simd.h"

#include "backends/cpu/parallel.h"

#define HWY_TARGET_INCLUDE "ops/small/softcap/simd.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/small/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

template <DType kType>
void cap_row(const tw::softcap::Args& args, int64_t row) {
  const Floats cap = splat(args.cap);
  std::byte* const logits = row_of(args.logits, kType, row);
  for (int64_t i = 0; i < args.vocab; i += kLanes) {
    const Floats values = load_first<kType>(logits + i * size_of(kType), args.vocab - i);
    store_first<kType>(hn::Mul(cap, tanh(hn::Div(values, cap))), logits + i * size_of(kType), args.vocab - i);
  }
}

void softcap_row(const tw::softcap::Args& args, DType type, int64_t row) {
  if (type == DType::fp32) return cap_row<DType::fp32>(args, row);
  with_half_type(type, [&](auto half) HWY_ATTR { cap_row<half()>(args, row); });
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(softcap_row);

void softcap(const tw::softcap::Args& args, DType type, int threads) {
  if (args.cap == 0) return;
  for_rows(threads, args.rows, int64_t{16} * args.vocab,
           [&](int64_t row) { HWY_DYNAMIC_DISPATCH(softcap_row)(args, type, row); });
}

}  // namespace tilewright::cpu
#endif
