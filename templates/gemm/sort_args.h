#pragma once

#include "templates/gemm/args.h"

// What the host and templates/gemm/sort_rows.h agree on.
namespace tw::gemm {

constexpr int kSortThreads = 512;
// Each chunk's block reads the counts of all.
constexpr int kMaxSortChunks = 32;

// A counter for each expert, and two totals for each wave.
constexpr int sort_rows_shared_bytes(int max_experts) {
  return (max_experts + 2 * kSortThreads / 32) * static_cast<int>(sizeof(int));
}

// The rows are cut into chunks. One launch counts each chunk's rows of each expert, and a second places them. A lone
// chunk needs no second launch.
struct ChunkedSortArgs {
  SortRowsArgs sort;
  int chunks, chunk_rows;
  int* counts;
  int* listed_rows;  // if not null, gets the length of the sorted list

  constexpr int& count(int chunk, int expert) const { return counts[chunk * sort.experts + expert]; }
};

enum class SortStep : int { count, place };

struct SortStepArgs {
  ChunkedSortArgs chunked;
  SortStep step;
};

}  // namespace tw::gemm
