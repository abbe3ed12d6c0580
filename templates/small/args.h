#pragma once

#include "templates/common/types.h"

// What the small ops' arguments have in common. Each NAME_args.h serves a template and a CPU kernel, and the op's
// operands.h gives the meanings.
namespace tw {

// A thread works on this many adjacent values at a time.
constexpr int kRunLength = 8;
// Enough to fill any card several times. Blocks loop over further work, so no size meets a limit on the grid.
constexpr int kMaxBlocks = 8192;

// The shared memory of block_reduce.h: a slot for each wave.
constexpr int kReductionBytes = 32 * 8;

// A tensor's address and leading strides, in elements. It is null where the problem has no such operand.
struct View {
  void* data;
  int64 strides[3];

  template <class T>
  constexpr T* at(int64 i0, int64 i1 = 0, int64 i2 = 0) const {
    return static_cast<T*>(data) + i0 * strides[0] + i1 * strides[1] + i2 * strides[2];
  }
};

}  // namespace tw
