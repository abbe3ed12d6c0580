#include "ops/gemm/gpu/workload.h"

#include <algorithm>
#include <cmath>

namespace tilewright::gemm {

int64_t Workload::typical_rows() const {
  constexpr int64_t kDeterministicRows = 32;
  return shape.deterministic ? kDeterministicRows : std::max<int64_t>(shape.m, 1);
}

Workload Workload::with_rows(int64_t other_rows) const {
  Workload other = *this;
  other.rows = other_rows;
  return other;
}

int64_t Workload::row_tiles(int tile_rows) const {
  if (grouping != tw::gemm::kSortedGroups) return experts * ceil_div(rows, tile_rows);
  // At worst, every expert that can have a row has a tile of one.
  return (rows + std::min<int64_t>(experts, rows) * (tile_rows - 1)) / tile_rows;
}

int64_t Workload::expected_row_tiles(int tile_rows) const {
  return std::min(row_tiles(tile_rows), active_experts * ceil_div(typical_rows(), tile_rows));
}

double Workload::row_tiles_per_expert(int tile_rows) const {
  const int64_t mean = typical_rows();
  const int64_t spread = active_experts > 1 && !shape.deterministic ? std::llround(std::sqrt(mean)) : 0;
  return static_cast<double>(ceil_div(mean, tile_rows) + ceil_div(mean + spread, tile_rows)) / 2;
}

}  // namespace tilewright::gemm
