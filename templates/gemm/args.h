#pragma once

#include "templates/common/bad_index.h"
#include "templates/common/tile_layout.h"
#include "templates/common/types.h"

// What the host and the GEMM templates agree on.
namespace tw::gemm {

// Which rows of a meet which expert's b.
enum Grouping : int {
  kOneGroup,      // there is one b
  kMaskedGroups,  // each expert has its own a and out, and `row_counts` says how much of them is in use
  kSortedGroups,  // the experts share a and out, and `sorted` lists each one's rows
};

// Strides count bytes. That of the groups is zero where they share the matrix.
struct MatrixView {
  char* data;
  int64 group_stride, row_stride;

  constexpr char* row(int group, int index) const { return data + group * group_stride + index * row_stride; }
};

// Strides count elements.
struct ScaleView {
  const float* data;
  int64 group_stride, row_stride, block_stride;

  constexpr const float* at(int group, int row, int block) const {
    return data + group * group_stride + row * row_stride + block * block_stride;
  }
};

// Up to a tile of rows that meet the same b.
struct alignas(16) RowTile {
  int expert, first_row, rows;
};

// Written by templates/gemm/sort_rows.h.
struct SortedRows {
  RowTile* tiles;  // [row_tiles], expert by expert, and then empty ones
  int* rows;       // expert by expert; a tile's `first_row` is a place in here
  int* used_rows;
};

// With several splits, each leaves its partial accumulators in fp32, and templates/gemm/split_k.h reduces them.
struct Splits {
  int count;
  int length;  // of each but the last, in elements; whole K tiles, and whole scale blocks
  // The groups are the splits. Rows count as in RowTile, and with kMaskedGroups expert after expert. Rows are 16-byte
  // aligned, and with a second b each is followed by its second row.
  MatrixView partials;
  int second_offset;  // in bytes
};

// A dual GEMM's further b, of the same sizes and for the same a, as MoE has with gate and up. Only with kSortedGroups.
struct SecondGemm {
  MatrixView b, out;
  ScaleView b_scales;
};

struct Args {
  MatrixView a, b, out;
  ScaleView a_scales, b_scales;
  const int* row_counts;
  SortedRows sorted;
  SecondGemm second;   // absent if its pointers are null
  int m, n, k;         // with kMaskedGroups, m is the rows that each expert has room for
  int rows_per_input;  // with kSortedGroups, row r of out comes from row r / rows_per_input of a
  BadIndexCounts* bad_indices;

  // The rest is filled in by the host's GpuGemm.
  int experts;
  int row_tiles;     // those past the last expert's have nothing to do
  int column_tiles;  // of one b
  int chiplets;
  Splits splits;

  constexpr int gemms() const { return second.b.data == nullptr ? 1 : 2; }
  // How many WorkTiles there are.
  constexpr int64 work_count() const { return int64{row_tiles} * column_tiles * gemms() * splits.count; }
};

struct SortRowsArgs {
  const int* expert_ids;
  int64 id_stride;  // between runs of `ids_per_run` adjacent ids
  SortedRows sorted;
  int rows, ids_per_run;
  int first_expert, experts;  // rows with any other id are left out
  int tile_rows, row_tiles;
  int all_experts;  // on all ranks
  BadIndexCounts* bad_indices;
};

constexpr int kSortThreads = 256;

// A counter for each expert, and two totals for each wave.
constexpr int sort_rows_shared_bytes(int max_experts) {
  return (max_experts + 2 * kSortThreads / 32) * static_cast<int>(sizeof(int));
}

constexpr int kReduceThreads = 64;
constexpr int kReduceRun = 4;

constexpr int reduce_blocks_per_row(int columns) { return ceil_div(columns, kReduceThreads * kReduceRun); }

// One stage of the matrix tier: a's tile, b's, and for each scale block the scales of a's rows and then of b's blocks.
struct StageLayout {
  int tile_m, tile_n, tile_k;
  int element_bytes;
  int scale_block;  // zero without scales
  // If not zero, each of these threads has room for a scale, which spares the main loop a branch.
  int threads = 0;

  constexpr int scales_per_block() const { return scale_block == 0 ? 0 : tile_m + ceil_div(tile_n, scale_block); }
  constexpr int scales() const { return scale_block == 0 ? 0 : ceil_div(tile_k, scale_block) * scales_per_block(); }
  constexpr int scale_capacity() const { return round_up(scales(), max(threads, kBankLineBytes / 4)); }
  constexpr int bytes() const {
    return (tile_m + tile_n) * tile_pitch(tile_k * element_bytes) + scale_capacity() * kSizeOf<fp32>;
  }
};

}  // namespace tw::gemm
