#pragma once

#include <cstdint>

#include "ops/gemm/shape.h"
#include "templates/gemm/args.h"

namespace tilewright::gemm {

constexpr int64_t kMaxExperts = 4096;

// What an op asks of a GPU in one launch of a product.
struct Workload {
  Shape shape;  // its m is that of one expert that has rows
  tw::Grouping grouping = tw::kOneGroup;
  int64_t rows = shape.m;  // GemmArgs::m
  int experts = 1;
  int64_t active_experts = 1;  // at least one
  int products = 1;            // two with a SecondProduct

  // The M to choose defaults for. In deterministic mode they must not depend on the real one.
  int64_t typical_rows() const;
  // Enough tiles of `tile_rows` for `rows`, however those fall to the experts.
  int64_t row_tiles(int tile_rows) const;
  // Those that the plan expects to have work. Of a grouped product's tiles, most may be empty.
  int64_t expected_row_tiles(int tile_rows) const;
  // Rows of all experts together.
  int64_t all_rows() const { return grouping == tw::kMaskedGroups ? experts * rows : rows; }
};

}  // namespace tilewright::gemm
