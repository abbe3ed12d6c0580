#pragma once

#include "templates/common/tile_layout.h"
#include "templates/common/types.h"

// What the host and the GEMM templates agree on.
namespace tw {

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

// Written by templates/gemm/sort_rows.h.
struct SortedRows {
  int* rows;         // expert by expert
  int* starts;       // [experts + 1], into `rows`
  int* tile_starts;  // [experts + 1], the count of row tiles before each expert's
};

struct GemmArgs {
  MatrixView a, b, out;
  ScaleView a_scales, b_scales;
  const int* row_counts;
  SortedRows sorted;
  int m, n, k;  // with kMaskedGroups, m is the rows that each expert has room for
  int experts;
  int row_tiles;       // in the grid; those past the last expert's have nothing to do
  int rows_per_input;  // with kSortedGroups, row r of out comes from row r / rows_per_input of a
};

struct SortRowsArgs {
  const int* expert_ids;
  int64 id_stride;  // between runs of `ids_per_run` adjacent ids
  SortedRows sorted;
  int rows, ids_per_run;
  int first_expert, experts;  // rows with any other id are left out
};

constexpr int sort_rows_shared_bytes(int most_experts) { return 2 * most_experts * static_cast<int>(sizeof(int)); }

constexpr int gemm_stage_bytes(int tile_m, int tile_n, int tile_k_bytes) {
  return (tile_m + tile_n) * tile_pitch(tile_k_bytes);
}

}  // namespace tw
