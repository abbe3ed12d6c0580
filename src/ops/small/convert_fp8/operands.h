#pragma once

#include "plan/declaration.h"

// Converts block-FP8 codes and their scales from one format to the other. Both outputs may be their inputs' memory.
namespace tilewright::convert_fp8 {

enum Operand { kCodes, kScales, kOutCodes, kOutScales };
enum Size { kM };

inline Declaration declaration() {
  const std::vector operands{
      reads(kCodes, "codes", "dtype", "m k").aligned(),
      reads(kScales, "scales", "fp32", "m k/block").ordered_by_scales().only("weights=0"),
      reads(kScales, "scales", "fp32", "m/block k/block").ordered_by_scales(),
      writes(kOutCodes, "out_codes", "out_dtype", "m k").aligned().may_be(kCodes),
      writes(kOutScales, "out_scales", "fp32", "m k/block").ordered_by_scales().may_be(kScales).only("weights=0"),
      writes(kOutScales, "out_scales", "fp32", "m/block k/block").ordered_by_scales().may_be(kScales),
  };
  return {operands, {{"m", "weights=0"}}};
}

}  // namespace tilewright::convert_fp8
