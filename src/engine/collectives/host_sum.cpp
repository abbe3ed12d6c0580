#include "engine/collectives/host_sum.h"

#include <algorithm>

#define HWY_TARGET_INCLUDE "engine/collectives/host_sum.cpp"
#include "backends/cpu/foreach_target.h"

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

template <DType kType>
void sum_as(std::span<const uint16_t* const> terms, int64_t count, uint16_t* out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto lanes = static_cast<int>(std::min<int64_t>(count - i, kLanes));
    Floats sum = splat(0);
    for (const uint16_t* term : terms) sum = hn::Add(sum, load_first<kType>(term + i, lanes));
    store_first<kType>(sum, out + i, lanes);
  }
}

void sum_halves(std::span<const uint16_t* const> terms, DType type, int64_t count, uint16_t* out) {
  type == DType::bf16 ? sum_as<DType::bf16>(terms, count, out) : sum_as<DType::fp16>(terms, count, out);
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {
namespace {

HWY_EXPORT(sum_halves);

}  // namespace

void sum_terms(std::span<const uint16_t* const> terms, DType type, int64_t count, uint16_t* out) {
  HWY_DYNAMIC_DISPATCH(sum_halves)(terms, type, count, out);
}

}  // namespace tilewright::cpu
#endif
