#pragma once

#include "templates/common/search.h"
#include "templates/gemm/args.h"

namespace tw {

// The part of `out` that this block computes, and where its operands lie. Rows and columns count from its corner.
template <int Groups, int TileM, int TileN>
class OutputTile {
 public:
  TW_DEVICE explicit OutputTile(const GemmArgs& args) : args_(args) {
    // Blocks go down a band of row tiles and then across, so that those which run together share operands in L2.
    constexpr int kBand = 8;
    const int64 band_blocks = int64{kBand} * ceil_div(args.n, TileN);
    const int band = band_blocks > block_index() ? 0 : block_index() / static_cast<int>(band_blocks);
    const int in_band = static_cast<int>(block_index() - band * band_blocks);
    const int height = min(kBand, args.row_tiles - band * kBand);
    first_column = in_band / height * TileN;
    find_rows(band * kBand + in_band % height);
  }

  TW_DEVICE bool empty() const { return rows <= 0; }

  // These are null outside the matrix.
  TW_DEVICE const char* a_row(int row) const { return row < rows ? args_.a.row(expert_, input_row(row)) : nullptr; }
  TW_DEVICE const char* b_row(int column) const {
    return first_column + column < args_.n ? args_.b.row(expert_, first_column + column) : nullptr;
  }
  TW_DEVICE char* out_row(int row) const { return row < rows ? args_.out.row(expert_, output_row(row)) : nullptr; }

  // The scales of the first block of K. Outside the matrix they are the edge's, whose products are never stored.
  TW_DEVICE const float* a_scales(int row) const {
    return args_.a_scales.at(expert_, input_row(min(row, rows - 1)), 0);
  }
  TW_DEVICE const float* b_scales(int column, int block) const {
    return args_.b_scales.at(expert_, min(first_column + column, args_.n - 1) / block, 0);
  }

  int rows = 0;
  int first_column = 0;

 private:
  TW_DEVICE void find_rows(int row_tile) {
    int end = args_.m;
    if constexpr (Groups == kOneGroup) {
      first_row_ = row_tile * TileM;
    } else if constexpr (Groups == kMaskedGroups) {
      const int tiles_each = ceil_div(args_.m, TileM);
      expert_ = row_tile / tiles_each;
      first_row_ = row_tile % tiles_each * TileM;
      end = min(max(args_.row_counts[expert_], 0), end);
    } else {
      const SortedRows& sorted = args_.sorted;
      expert_ = find_segment(args_.experts, row_tile, [&](int expert) { return sorted.tile_starts[expert]; });
      if (row_tile >= sorted.tile_starts[expert_ + 1]) return;
      first_row_ = sorted.starts[expert_] + (row_tile - sorted.tile_starts[expert_]) * TileM;
      end = sorted.starts[expert_ + 1];
    }
    rows = min(end - first_row_, TileM);
  }

  TW_DEVICE int output_row(int row) const {
    return Groups == kSortedGroups ? args_.sorted.rows[first_row_ + row] : first_row_ + row;
  }
  TW_DEVICE int input_row(int row) const {
    return Groups == kSortedGroups ? output_row(row) / args_.rows_per_input : output_row(row);
  }

  const GemmArgs& args_;
  int expert_ = 0;
  int first_row_ = 0;
};

}  // namespace tw
