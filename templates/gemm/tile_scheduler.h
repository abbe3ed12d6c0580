#pragma once

#include "templates/common/report.h"
#include "templates/formats/packed_layout.h"
#include "templates/gemm/args.h"

namespace tw::gemm {

// The tile scheduler of the kernels that have a block for each work tile.
//
// A card with chiplets deals blocks out to them in turn, and each has an L2 of its own. This gives each one runs of
// adjacent work instead. The runs are short, since the work at the end of a grouped GEMM may be empty.
TW_DEVICE int work_of_block(const Args& args) {
  const Divisor chiplets = args.grid.chiplets;
  if (chiplets.value == 1) return block_index();
  constexpr int kRun = 32;
  const int first = chiplets.quotient(block_index() / kRun) * kRun * chiplets.value;
  const int count = min(kRun * chiplets.value, static_cast<int>(args.work_count()) - first);
  const int in_round = block_index() - first;
  const int chiplet = chiplets.remainder(in_round);
  return first + chiplet * chiplets.quotient(count) + min(chiplet, chiplets.remainder(count)) +
         chiplets.quotient(in_round);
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

// A part of `out`, a range of K, and where their operands lie. The rows and columns that the methods take count from
// its corner. Projection 0 is b, and 1 is up.
template <int Groups, int TileM, int TileN>
class WorkTile {
 public:
  // `work` is below args.work_count().
  TW_DEVICE WorkTile(const Args& args, int work) : args_(args) {
    const TileGrid& grid = args.grid;
    const int in_split = grid.tiles_per_split.remainder(work);
    const int band_start = grid.column_tiles.quotient(in_split) / kBandTiles * kBandTiles;
    const int in_band = in_split - band_start * grid.column_tiles.value;
    const int height = min(kBandTiles, args.row_tiles - band_start);
    const int column_tile = height == kBandTiles ? in_band / kBandTiles : grid.last_band_tiles.quotient(in_band);
    place(band_start + in_band - column_tile * height, column_tile, grid.tiles_per_split.quotient(work));
  }

  TW_DEVICE WorkTile(const Args& args, int row_tile, int column_tile, int split) : args_(args) {
    place(row_tile, column_tile, split);
  }

  // One block's part, where a cluster of `Down` by `Across` blocks shares the tile. It may lie outside the matrix.
  template <int Down, int Across>
  TW_DEVICE WorkTile part(int rank) const {
    WorkTile part = *this;
    if constexpr (Down > 1) {
      part.row_tile = row_tile * Down + rank;
      part.first_row += rank * (TileM / Down);
      part.rows = min(rows - rank * (TileM / Down), TileM / Down);
    }
    if constexpr (Across > 1) part.first_column += rank * (TileN / Across);
    return part;
  }

  TW_DEVICE bool empty() const { return rows <= 0; }

  // For a real row of the tile: the row of a and of its scales, that of out and of its scales, and the one that the
  // caller of a sorted GEMM knows it as.
  TW_DEVICE int input_row(int row) const {
    if (Groups != kSortedGroups || args_.sorted_a) return first_row + row;
    return args_.rows_per_input.quotient(unsorted_row(row));
  }
  TW_DEVICE int output_row(int row) const { return args_.sorted_out ? first_row + row : unsorted_row(row); }
  TW_DEVICE int unsorted_row(int row) const {
    return Groups == kSortedGroups ? args_.sorted.rows[first_row + row] : first_row + row;
  }

  // These are null outside the matrix. They point at the start of the row, whatever the range of K.
  TW_DEVICE const char* a_row(int row) const { return row < rows ? args_.a.row(expert, input_row(row)) : nullptr; }
  TW_DEVICE const char* b_row(int projection, int column) const {
    const MatrixView b = projection == 0 ? MatrixView(args_.b) : MatrixView(args_.up);
    return first_column + column < args_.n ? b.row(expert, first_column + column) : nullptr;
  }
  // Of packed weights: the panel that has the column.
  TW_DEVICE const char* b_panel(int projection, int column) const {
    const MatrixView b = projection == 0 ? MatrixView(args_.b) : MatrixView(args_.up);
    return first_column + column < args_.n ? b.row(expert, (first_column + column) / kPanelRows) : nullptr;
  }
  TW_DEVICE char* out_row(int row) const { return row < rows ? args_.out.row(expert, output_row(row)) : nullptr; }

  // For a real row.
  TW_DEVICE char* partial_row(int of_split, int row) const {
    return args_.partials.rows.row(of_split, (Groups == kMaskedGroups ? expert * args_.m : 0) + first_row + row);
  }

  // The scales of block 0 of K. Outside the matrix they are the edge's, whose outputs are never stored.
  TW_DEVICE const float* a_scales(int row) const { return args_.a_scales.at(expert, input_row(min(row, rows - 1)), 0); }
  TW_DEVICE const float* b_scales(int projection, int column, int scale_block) const {
    const ScaleView scales = projection == 0 ? ScaleView(args_.b_scales) : ScaleView(args_.up_scales);
    return scales.at(expert, min(first_column + column, args_.n - 1) / scale_block, 0);
  }

  int row_tile = 0, split = 0;
  int expert = 0;
  int first_row = 0;  // within the expert's a if masked, and among args.sorted.rows if sorted
  int rows = 0;
  int first_column = 0;
  int first_k = 0, end_k = 0;  // never empty

 private:
  TW_DEVICE void place(int at_row_tile, int column_tile, int at_split) {
    row_tile = at_row_tile;
    split = at_split;
    first_k = split * args_.splits.length;
    end_k = min(first_k + args_.splits.length, args_.k);
    first_column = column_tile * TileN;
    find_rows();
  }

  TW_DEVICE void find_rows() {
    if constexpr (Groups == kOneGroup) {
      first_row = row_tile * TileM;
      rows = min(args_.m - first_row, TileM);
    } else if constexpr (Groups == kMaskedGroups) {
      expert = args_.grid.tiles_per_expert.quotient(row_tile);
      first_row = args_.grid.tiles_per_expert.remainder(row_tile) * TileM;
      rows = min(min(max(args_.row_counts[expert], 0), args_.m) - first_row, TileM);
    } else {
      const RowTile& tile = args_.sorted.tiles[row_tile];
      expert = tile.expert;
      first_row = tile.first_row;
      rows = tile.rows;
    }
  }

  const Args& args_;
};

}  // namespace tw::gemm
