#pragma once

#include "plan/declaration.h"

// Quantises to block FP8, as `gemm` takes it: x is close to codes * scale.
namespace tilewright::quantize {

enum Operand { kX, kCodes, kScales };
enum Size { kM };

inline Declaration declaration() {
  const std::vector operands{
      reads(kX, "x", "dtype", "m k").aligned(),
      writes(kCodes, "codes", "out_dtype", "m k").aligned(Aligned::values),
      writes(kScales, "scales", "fp32", "m k/block").ordered_by_scales().only("weights=0"),
      writes(kScales, "scales", "fp32", "m/block k/block").ordered_by_scales(),
  };
  return {operands, {{"m", "weights=0"}}};
}

}  // namespace tilewright::quantize
