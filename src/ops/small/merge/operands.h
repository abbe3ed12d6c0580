#pragma once

#include "plan/declaration.h"

// Joins two attention results over disjoint keys into the result over all of them. The outputs may be either input.
namespace tilewright::merge {

enum Operand { kA, kALse, kB, kBLse, kOut, kLse };
enum Size { kTokens };

inline Declaration declaration() {
  const std::vector operands{
      // A row whose lse is -inf is empty, and is not read.
      reads(kA, "a", "dtype", "tokens heads v_dim").aligned(),
      reads(kALse, "a_lse", "fp32", "tokens heads"),
      reads(kB, "b", "dtype", "tokens heads v_dim").aligned(),
      reads(kBLse, "b_lse", "fp32", "tokens heads"),
      writes(kOut, "out", "out_dtype", "tokens heads v_dim").may_be(kA).may_be(kB),
      writes(kLse, "lse", "fp32", "tokens heads").may_be(kALse).may_be(kBLse),
  };
  return {operands, {{"tokens"}}};
}

}  // namespace tilewright::merge
