#pragma once

#include "templates/common/report.h"
#include "templates/gemm/args.h"

namespace tw::gemm {

// The tile scheduler of the kernels that have a block for each work tile.
//
// A card with chiplets deals blocks out to them in turn, and each has an L2 of its own. This gives each one runs of
// adjacent work instead. The runs are short, since the work at the end of a grouped GEMM may be empty.
TW_DEVICE int work_of_block(const Args& args) {
  if (args.chiplets == 1) return block_index();
  constexpr int kRun = 32;
  const int in_round = block_index() % (kRun * args.chiplets);
  const int first = block_index() - in_round;
  const int count = min(kRun * args.chiplets, static_cast<int>(args.work_count()) - first);
  const int chiplet = in_round % args.chiplets;
  return first + chiplet * (count / args.chiplets) + min(chiplet, count % args.chiplets) + in_round / args.chiplets;
}

// Tiles force a count into its range. The first `threads` threads of one block report that.
template <int Groups>
TW_DEVICE void check_row_counts(const Args& args, int threads) {
  if (Groups != kMaskedGroups || block_index() != 0) return;
  for (int expert = thread_index(); expert < args.experts; expert += threads) {
    const int count = args.row_counts[expert];
    if (count < 0 || count > args.m) report(args.bad_indices, BadIndex::row_count);
  }
}

// A part of `out`, a range of K, and where their operands lie. The rows and columns that the methods
// take count from its corner.
template <int Groups, int TileM, int TileN>
class WorkTile {
 public:
  // `work` is below args.work_count().
  TW_DEVICE WorkTile(const Args& args, int work) : args_(args) {
    const int across = args.column_tiles * (Groups == kSortedGroups ? args.gemms() : 1);
    const int split = work / (args.row_tiles * across);
    work -= split * args.row_tiles * across;

    // Rasterisation: down a band of row tiles and then across, so that what runs together shares operands in L2.
    constexpr int kBand = 8;
    const int band_start = work / across / kBand * kBand;
    const int in_band = work - band_start * across;
    const int height = min(kBand, args.row_tiles - band_start);
    place(band_start + in_band % height, in_band / height, split);
  }

  TW_DEVICE WorkTile(const Args& args, int row_tile, int column_tile, int split) : args_(args) {
    place(row_tile, column_tile, split);
  }

  TW_DEVICE bool empty() const { return rows <= 0; }
  // If so, out_row is a row of fp32 in the workspace.
  TW_DEVICE bool is_split() const { return args_.splits.count > 1; }

  // The row of a, and of its scales, that a real row of the tile comes from.
  TW_DEVICE int input_row(int row) const {
    return Groups == kSortedGroups ? output_row(row) / args_.rows_per_input : output_row(row);
  }

  // These are null outside the matrix. They point at the start of the row, whatever the range of K.
  TW_DEVICE const char* a_row(int row) const { return row < rows ? args_.a.row(expert, input_row(row)) : nullptr; }
  TW_DEVICE const char* b_row(int column) const {
    const MatrixView b = second ? MatrixView(args_.second.b) : MatrixView(args_.b);
    return first_column + column < args_.n ? b.row(expert, first_column + column) : nullptr;
  }
  TW_DEVICE char* out_row(int row) const {
    if (row >= rows) return nullptr;
    if (is_split()) {
      const int first = Groups == kMaskedGroups ? expert * args_.m + first_row : first_row;
      return args_.splits.partials.row(split_, first + row) + (second ? args_.splits.second_offset : 0);
    }
    return (second ? MatrixView(args_.second.out) : MatrixView(args_.out)).row(expert, output_row(row));
  }

  // The scales of block 0 of K. Outside the matrix they are the edge's, whose outputs are never stored.
  TW_DEVICE const float* a_scales(int row) const { return args_.a_scales.at(expert, input_row(min(row, rows - 1)), 0); }
  TW_DEVICE const float* b_scales(int column, int scale_block) const {
    const ScaleView scales = second ? ScaleView(args_.second.b_scales) : ScaleView(args_.b_scales);
    return scales.at(expert, min(first_column + column, args_.n - 1) / scale_block, 0);
  }

  int expert = 0;
  int first_row = 0;  // within the expert's a if masked, and among args.sorted.rows if sorted
  int rows = 0;
  int first_column = 0;
  int first_k = 0, end_k = 0;  // never empty
  bool second = false;         // whether it belongs to args.second

 private:
  TW_DEVICE void place(int row_tile, int column_tile, int split) {
    split_ = split;
    first_k = split * args_.splits.length;
    end_k = min(first_k + args_.splits.length, args_.k);
    second = Groups == kSortedGroups && column_tile >= args_.column_tiles;
    first_column = (second ? column_tile - args_.column_tiles : column_tile) * TileN;
    find_rows(row_tile);
  }

  TW_DEVICE void find_rows(int row_tile) {
    if constexpr (Groups == kOneGroup) {
      first_row = row_tile * TileM;
      rows = min(args_.m - first_row, TileM);
    } else if constexpr (Groups == kMaskedGroups) {
      const int tiles_each = ceil_div(args_.m, TileM);
      expert = row_tile / tiles_each;
      first_row = row_tile % tiles_each * TileM;
      rows = min(min(max(args_.row_counts[expert], 0), args_.m) - first_row, TileM);
    } else {
      const RowTile& tile = args_.sorted.tiles[row_tile];
      expert = tile.expert;
      first_row = tile.first_row;
      rows = tile.rows;
    }
  }

  TW_DEVICE int output_row(int row) const {
    return Groups == kSortedGroups ? args_.sorted.rows[first_row + row] : first_row + row;
  }

  const Args& args_;
  int split_ = 0;
};

}  // namespace tw::gemm
