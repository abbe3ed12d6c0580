#include "ops/small/rmsnorm/simd.h"

#include <cmath>

#include "backends/cpu/parallel.h"

#define HWY_TARGET_INCLUDE "ops/small/rmsnorm/simd.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/small/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

template <DType kType>
void rmsnorm_row(const tw::rmsnorm::Args& args, int64_t token, int head) {
  const int hidden = args.hidden;
  const Half* row = args.x.at<Half>(token, head);
  if (args.residual.data != nullptr) {
    Half* residual = args.residual.at<Half>(token, head);
    for (int i = 0; i < hidden; i += kLanes) {
      const Floats sum = hn::Add(load_first<kType>(residual + i, hidden - i), load_first<kType>(row + i, hidden - i));
      store_first<kType>(sum, residual + i, hidden - i);
    }
    row = residual;
  }
  Floats squares = splat(0);
  for (int i = 0; i < hidden; i += kLanes) {
    const Floats values = load_first<kType>(row + i, hidden - i);
    squares = hn::MulAdd(values, values, squares);
  }
  const Floats factor = splat(1 / std::sqrt(sum_of(squares) / hidden + args.epsilon));
  const Half* weight = args.weight.at<Half>(0);
  Half* out = args.out.at<Half>(token, head);
  for (int i = 0; i < hidden; i += kLanes) {
    const Floats normalised = hn::Mul(load_first<kType>(row + i, hidden - i), factor);
    store_first<kType>(hn::Mul(normalised, load_first<kType>(weight + i, hidden - i)), out + i, hidden - i);
  }
}

void rmsnorm_of(const tw::rmsnorm::Args& args, DType type, int64_t token) {
  with_half_type(type, [&](auto half) HWY_ATTR {
    for (int head = 0; head < args.heads; ++head) rmsnorm_row<half()>(args, token, head);
  });
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(rmsnorm_of);

void rmsnorm(const tw::rmsnorm::Args& args, DType type, int threads) {
  for_rows(threads, args.tokens, int64_t{4} * args.heads * args.hidden,
           [&](int64_t token) { HWY_DYNAMIC_DISPATCH(rmsnorm_of)(args, type, token); });
}

}  // namespace tilewright::cpu
#endif
