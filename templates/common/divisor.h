#pragma once

#include "templates/common/types.h"

namespace tw {

// Divides by a number that only the host knows, with a multiplication. Exact for every non-negative int.
struct Divisor {
  int value;
  int shift;
  uint32 multiplier;

  static constexpr Divisor of(int value) {
    int shift = 31;
    while ((int64{1} << (shift - 31)) < value) ++shift;
    return {value, shift, static_cast<uint32>(ceil_div(uint64{1} << shift, static_cast<uint64>(value)))};
  }

  constexpr int quotient(int n) const { return static_cast<int>(uint64{static_cast<uint32>(n)} * multiplier >> shift); }
  constexpr int remainder(int n) const { return n - quotient(n) * value; }
};

}  // namespace tw
