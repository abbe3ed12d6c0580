#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/problem.h"
#include "core/target.h"
#include "support/arithmetic.h"

namespace tilewright::gemm {

constexpr int64_t kMaxExperts = 4096;

// A `gemm` problem with every default resolved for a target.
struct Shape {
  Shape(const Problem& problem, const Target& target);
  // A GEMM within any op that has the format keys.
  Shape(const Problem& problem, const Target& target, int64_t m, int64_t n, int64_t k);

  bool scaled() const { return is_fp8(dtype); }
  // Zero without scales.
  int scale_block() const { return scaled() ? block : 0; }
  int64_t k_blocks() const { return ceil_div(k, block); }
  // What tuned entries must have in common.
  std::string match_class() const;
  // The smallest size from `size` on whose rows keep the alignment.
  int64_t aligned(int64_t size) const { return round_up(size, align / size_of(dtype)); }

  int64_t m, n, k;
  DType dtype, out_dtype;
  int block;
  bool column_scales;
  int align;  // of a and b; out needs only its element's
  bool deterministic;
};

// `sizes`, followed by the keys for types and layout that every op made of GEMMs has.
std::vector<KeySpec> with_format_keys(std::vector<KeySpec> sizes);

// The problem at other sizes, with the same alignment.
Problem with_sizes(const Problem& problem, const Target& target, int64_t m, int64_t n, int64_t k);

}  // namespace tilewright::gemm
