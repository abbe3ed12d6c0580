#include "ops/small/merge/simd.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/parallel.h"

#define HWY_TARGET_INCLUDE "ops/small/merge/simd.cpp"
#include "backends/cpu/foreach_target.h"

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

void merge_row(const tw::attention::MergeArgs& args, DType type, DType out_type, int token, int head) {
  const float a_lse = *args.a_lse.at(token, head);
  const float b_lse = *args.b_lse.at(token, head);
  // Two empty parts have a maximum of -inf; subtracting that would give NaN.
  const float max_lse = std::isinf(std::max(a_lse, b_lse)) ? 0 : std::max(a_lse, b_lse);
  const float a_weight = std::exp(a_lse - max_lse);
  const float b_weight = std::exp(b_lse - max_lse);
  for (int first = 0; first < args.v_dim; first += kLanes) {
    Floats merged = splat(0);
    const auto add = [&](const tw::attention::HeadView& part, float weight) HWY_ATTR {
      if (weight == 0) return;
      with_type(type, [&](auto tag) HWY_ATTR {
        const Floats values = load_first<tag()>(part.row(token, head) + first * size_of(type), args.v_dim - first);
        merged = hn::MulAdd(values, splat(weight / (a_weight + b_weight)), merged);
      });
    };
    add(args.a, a_weight);
    add(args.b, b_weight);
    with_type(out_type, [&](auto tag) HWY_ATTR {
      store_first<tag()>(merged, args.out.row(token, head) + first * size_of(out_type), args.v_dim - first);
    });
  }
  *args.lse.at(token, head) = max_lse + std::log(a_weight + b_weight);
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(merge_row);

void merge(const tw::attention::MergeArgs& args, DType type, DType out_type, int threads) {
  const int64_t rows = int64_t{args.tokens} * args.heads;
  for_rows(threads, rows, int64_t{3} * args.v_dim * size_of(type), [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(merge_row)(args, type, out_type, row / args.heads, row % args.heads);
  });
}

}  // namespace tilewright::cpu
#endif
