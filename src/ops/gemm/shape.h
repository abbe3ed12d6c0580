#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "core/problem.h"
#include "core/target.h"

namespace tilewright::gemm {

// A `gemm` problem with every default resolved for a target.
struct Shape {
  Shape(const Problem& problem, const Target& target);

  bool scaled() const { return is_fp8(dtype); }
  int64_t k_blocks() const { return ceil_div(k, block); }

  int64_t m, n, k;
  DType dtype, out_dtype;
  int block;
  bool column_scales;
  int align;  // of a and b; out needs only its element's
  bool deterministic;
};

// The problem at other sizes, with the same alignment.
Problem with_sizes(const Problem& problem, const Target& target, int64_t m, int64_t n, int64_t k);

}  // namespace tilewright::gemm
