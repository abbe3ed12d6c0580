// The host's twin of templates/small/activation_functions.h. Include it as simd-inl.h says.
#if defined(TILEWRIGHT_SMALL_ACTIVATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_SMALL_ACTIVATION_INL_H
#undef TILEWRIGHT_SMALL_ACTIVATION_INL_H
#else
#define TILEWRIGHT_SMALL_ACTIVATION_INL_H
#endif

#include "backends/cpu/simd-inl.h"
#include "templates/small/activation_constants.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

HWY_INLINE Floats normal_distribution(Floats x) {
  const Floats t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(tw::kTailStretch), splat(1)));
  Floats polynomial = splat(0);
#pragma GCC unroll 8
  for (int power = tw::kTailTerms - 1; power >= 0; --power) {
    polynomial = hn::MulAdd(polynomial, t, splat(tw::tail_coefficient(power)));
  }
  const Floats tail = hn::Mul(exp(hn::Mul(hn::Mul(x, x), splat(-0.5F))), hn::Mul(t, polynomial));
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
}

HWY_INLINE Floats activate(tw::Activation kind, Floats x) {
  if (kind == tw::Activation::gelu) return hn::Mul(x, normal_distribution(x));
  const Floats logit = kind == tw::Activation::silu
                           ? x
                           : hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(tw::kGeluCubic), splat(tw::kGeluLinear)));
  return hn::Div(x, hn::Add(splat(1), exp(hn::Neg(logit))));
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
