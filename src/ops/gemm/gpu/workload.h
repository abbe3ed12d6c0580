#pragma once

#include <cstdint>

#include "ops/gemm/shape.h"
#include "templates/gemm/args.h"

namespace tilewright::gemm {

// What an op asks of a GPU in one launch of a GEMM.
struct Workload {
  Shape shape;  // its m is that of one expert that has rows
  tw::gemm::Grouping grouping = tw::gemm::kOneGroup;
  int64_t rows = shape.m;  // Args::m
  int experts = 1;
  int64_t active_experts = 1;  // at least one
  int gemms = 1;               // two with a SecondGemm

  // The M to choose defaults for. In deterministic mode they must not depend on the real one.
  int64_t typical_rows() const;
  // Enough tiles of `tile_rows` for `rows`, however those fall to the experts.
  int64_t row_tiles(int tile_rows) const;
  // Those that the plan expects to have work. Of a grouped GEMM's tiles, most may be empty.
  int64_t expected_row_tiles(int tile_rows) const;
  // Rows of all experts together.
  int64_t all_rows() const { return grouping == tw::gemm::kMaskedGroups ? experts * rows : rows; }
};

}  // namespace tilewright::gemm
