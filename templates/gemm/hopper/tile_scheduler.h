#pragma once

#include "templates/gemm/tile_scheduler.h"

namespace tw::gemm {

// The tile scheduler of a persistent kernel: each cluster takes every `clusters`-th work tile, and its blocks
// partition that, one above the other or side by side.
template <class Spec>
struct PersistentTileScheduler {
  static constexpr int kRows = Spec::kTileM * Spec::kClusterM;
  using Tile = WorkTile<Spec::kGrouping, kRows, Spec::kTileN * Spec::kClusterN>;

  // Where this block's part of the cluster's tile starts. It may lie wholly outside the matrix.
  static TW_DEVICE int block_row() { return Spec::kClusterM > 1 ? cluster_rank() * Spec::kTileM : 0; }
  static TW_DEVICE int block_column() { return Spec::kClusterN > 1 ? cluster_rank() * Spec::kTileN : 0; }
  static TW_DEVICE Tile block_part(const Tile& tile) {
    return tile.template part<Spec::kClusterM, Spec::kClusterN>(kClusterBlocks > 1 ? cluster_rank() : 0);
  }

  template <class Visit>
  static TW_DEVICE void for_each_tile(const Args& args, int clusters, const Visit& visit) {
    if constexpr (Spec::kGrouping != kMaskedGroups) {
      int count = static_cast<int>(args.work_count());
      for (int work = block_index() / kClusterBlocks; work < count; work += clusters) {
        const Tile tile(args, work);
        if (!tile.empty()) {
          visit(tile);
        } else if (args.splits.count == 1) {
          // The sort leaves its empty tiles at the end, so no later band has work.
          count = min(count, (tile.row_tile / kBandTiles + 1) * kBandTiles * args.grid.column_tiles.value);
        }
      }
    } else {
      // Only the tiles in use are dealt out. The empty ones recur with a period, which could leave most clusters idle.
      int work = block_index() / kClusterBlocks;
      const Divisor column_tiles = args.grid.column_tiles;
      for (int expert = 0; expert < args.experts; ++expert) {
        const int height = ceil_div(min(max(args.row_counts[expert], 0), args.m), kRows);
        const int count = height * column_tiles.value * args.splits.count;
        for (; work < count; work += clusters) {
          const int across = work / height;
          visit(Tile(args, expert * ceil_div(args.m, kRows) + work % height, column_tiles.remainder(across),
                     column_tiles.quotient(across)));
        }
        work -= count;
      }
    }
  }
};

}  // namespace tw::gemm
