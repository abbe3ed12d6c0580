// The multiply-add of the register-blocked kernels, on floats or on pairs of bf16.
#if defined(TILEWRIGHT_CPU_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_DOT_INL_H
#undef TILEWRIGHT_CPU_DOT_INL_H
#else
#define TILEWRIGHT_CPU_DOT_INL_H
#endif

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

// The first and the second bf16 in each lane.
HWY_INLINE Floats even_bf16(Floats pairs) { return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kInts, pairs))); }
HWY_INLINE Floats odd_bf16(Floats pairs) { return hn::And(pairs, hn::BitCast(kFloats, hn::Set(kInts, -0x10000))); }

// sum + a * b. With kPairs, a lane of a or b holds two bf16, and both products are added; on AVX-512 that needs
// has_bf16_dot().
template <bool kPairs>
HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  if constexpr (kPairs) {
#if HWY_TARGET == HWY_AVX3
    // The intrinsic would need the whole kernel compiled for one more target.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#else
    return hn::MulAdd(even_bf16(a), even_bf16(b), hn::MulAdd(odd_bf16(a), odd_bf16(b), sum));
#endif
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
