#pragma once

#include <cstdint>

namespace tilewright {

struct Range {
  int64_t end() const { return first + count; }
  // The columns of these heads, at `size` each.
  Range times(int64_t size) const { return {first * size, count * size}; }

  int64_t first = 0, count = 0;
};

}  // namespace tilewright
