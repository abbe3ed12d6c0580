// What the small ops' simd kernels share. Include it as simd-inl.h says.
#if defined(TILEWRIGHT_SMALL_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_SMALL_ROWS_INL_H
#undef TILEWRIGHT_SMALL_ROWS_INL_H
#else
#define TILEWRIGHT_SMALL_ROWS_INL_H
#endif

#include "backends/cpu/simd-inl.h"
#include "templates/small/args.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

// The bits of either 16-bit type.
using Half = uint16_t;

// Of a matrix whose type is known only at run time.
HWY_INLINE std::byte* row_of(const tw::View& matrix, DType type, int64_t row) {
  return matrix.at<std::byte>(row * size_of(type));
}

// As with_type, for two candidates, which keeps the code small.
template <DType kFirst, DType kSecond, class Action>
HWY_INLINE void with_either(DType type, const Action& action) {
  if (type == kFirst) return action(std::integral_constant<DType, kFirst>());
  action(std::integral_constant<DType, kSecond>());
}

template <class Action>
HWY_INLINE void with_half_type(DType type, const Action& action) {
  with_either<DType::bf16, DType::fp16>(type, action);
}

template <class Action>
HWY_INLINE void with_fp8_type(DType type, const Action& action) {
  with_either<DType::e4m3fn, DType::e4m3fnuz>(type, action);
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
