#pragma once

#include "plan/declaration.h"

// Quantises to FP8, as `gemm` takes it: x is close to codes * scale.
namespace tilewright::quantize {

enum Operand { kX, kCodes, kScales, kGivenScale };
enum Size { kM };

inline Declaration declaration() {
  const std::vector operands{
      reads(kX, "x", "dtype", "m k").aligned(),
      writes(kCodes, "codes", "out_dtype", "m k").aligned(Aligned::values),
      writes(kScales, "scales", "fp32", "m k/block").ordered_by_scales().only("granularity=block weights=0"),
      writes(kScales, "scales", "fp32", "m/block k/block").ordered_by_scales().only("granularity=block"),
      writes(kScales, "scales", "fp32", "m 1").only("granularity=token"),
      writes(kScales, "scales", "fp32", "1 1").only("granularity!=static"),
      reads(kGivenScale, "given_scale", "fp32", "1 1").only("granularity=static"),
  };
  return {operands, {{"m", "weights=0"}}};
}

}  // namespace tilewright::quantize
