#pragma once

#include "templates/common/numeric.h"
#include "templates/small/activation_constants.h"

namespace tw {

TW_DEVICE float sigmoid(float x) { return 1.0F / (1.0F + exp2_fast(-kLog2E * x)); }

TW_DEVICE float normal_distribution(float x) {
  const float t = 1.0F / (1.0F + kTailStretch * absolute(x));
  float polynomial = 0;
  TW_UNROLL
  for (int power = kTailTerms - 1; power >= 0; --power) polynomial = polynomial * t + tail_coefficient(power);
  const float tail = exp2_fast(-0.5F * kLog2E * x * x) * t * polynomial;
  return x < 0 ? tail : 1.0F - tail;
}

template <Activation Kind>
TW_DEVICE float activate(float x) {
  if constexpr (Kind == Activation::silu) {
    return x * sigmoid(x);
  } else if constexpr (Kind == Activation::gelu) {
    return x * normal_distribution(x);
  } else {
    return x * sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
  }
}

}  // namespace tw
