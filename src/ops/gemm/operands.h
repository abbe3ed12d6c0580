#pragma once

#include "plan/declaration.h"

// out = a * transpose(b), accumulated in FP32.
namespace tilewright::gemm {

enum Operand { kA, kB, kAScales, kBScales, kOut };
enum Size { kM };

inline Declaration declaration() {
  const std::vector operands{
      reads(kA, "a", "dtype", "m k").aligned(),
      reads(kB, "b", "dtype", "n k").aligned(),
      reads(kAScales, "a_scales", "fp32", "m k/block").ordered_by_scales().only("dtype=fp8"),
      reads(kBScales, "b_scales", "fp32", "n/block k/block").only("dtype=fp8"),
      writes(kOut, "out", "out_dtype", "m n"),
  };
  return {operands, {{"m"}}};
}

}  // namespace tilewright::gemm
