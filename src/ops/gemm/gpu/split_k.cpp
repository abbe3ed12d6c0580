#include "ops/gemm/gpu/split_k.h"

#include <algorithm>
#include <numeric>

#include "ops/gemm/gpu/partials.h"

namespace tilewright::gemm {

SplitK::SplitK(const Shape& shape, const TileShape& tile, int compute_units)
    : tile_(tile),
      max_blocks_(int64_t{tile.blocks_per_unit} * compute_units),
      granule_(
          std::lcm(tile.k, std::max(shape.is_packed() ? shape.packed_layout().format.group : shape.scale_block(), 1))),
      min_length_(static_cast<int>(round_up(int64_t{tile.k} * std::max(tile.stages, 2), granule_))) {}

SplitK::Splits SplitK::splits(const Workload& workload) const {
  const int64_t k = workload.shape.k;
  const int64_t tiles = workload.expected_row_tiles(tile_.m) * ceil_div(workload.shape.n, tile_.n);
  const int64_t fitting = is_enabled(workload, tile_) ? Partials(workload, tile_, 1).max_splits() : 1;
  const int64_t wanted = std::min({max_blocks_ / std::max<int64_t>(tiles, 1), k / min_length_, fitting});
  if (wanted <= 1) return {1, static_cast<int>(k)};
  // Rounding the length up can leave fewer splits, but never an empty one.
  const int64_t length = round_up(ceil_div(k, wanted), granule_);
  return {static_cast<int>(ceil_div(k, length)), static_cast<int>(length)};
}

size_t SplitK::workspace_bytes(const Workload& bound) const {
  // Fewer rows make more splits, so their count is not taken from `splits(bound)`.
  return Partials::max_bytes(bound, tile_, splits(bound.with_rows(1)).count);
}

}  // namespace tilewright::gemm
