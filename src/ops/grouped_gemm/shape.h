#pragma once

#include <cstdint>
#include <vector>

#include "ops/gemm/shape.h"

namespace tilewright::grouped_gemm {

// A `grouped_gemm` problem with every default resolved for a target.
struct Shape {
  Shape(const Problem& problem, const Target& target);

  int experts() const { return static_cast<int>(rows.size()); }
  int64_t used_rows() const;
  // Those that have a row.
  int64_t active_experts() const;

  std::vector<int64_t> rows;
  bool masked;
  int64_t room;            // the rows of a: of each expert's if masked, or else of all
  gemm::Shape per_expert;  // its m is the mean over the active experts
};

// The problem with three experts: one of `m` rows, an empty one, and one of a single row.
Problem self_check_problem(const Problem& problem, const Target& target, int64_t m, int64_t n, int64_t k);

}  // namespace tilewright::grouped_gemm
