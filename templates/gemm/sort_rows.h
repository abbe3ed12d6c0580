#pragma once

#include "templates/gemm/args.h"

namespace tw {

// Lists rows by their expert, with a counting sort in one block. The order within an expert varies from run to run,
// which no result depends on.
template <class Spec>
class SortRows {
 public:
  using Args = SortRowsArgs;

  static TW_DEVICE void run(const Args& args) {
    int* counts = reinterpret_cast<int*>(shared_memory());
    int* cursors = counts + args.experts;
    for (int expert = thread_index(); expert < args.experts; expert += kBlockThreads) counts[expert] = 0;
    block_barrier();
    for_each_row(args, [&](int, int expert) { atomic_add(&counts[expert], 1); });
    block_barrier();
    for (int expert = thread_index(); expert <= args.experts; expert += kBlockThreads) {
      int rows = 0;
      int tiles = 0;
      for (int earlier = 0; earlier < expert; ++earlier) {
        rows += counts[earlier];
        tiles += ceil_div(counts[earlier], Spec::kTileRows);
      }
      args.sorted.starts[expert] = rows;
      args.sorted.tile_starts[expert] = tiles;
      if (expert < args.experts) cursors[expert] = rows;
    }
    block_barrier();
    for_each_row(args, [&](int row, int expert) { args.sorted.rows[atomic_add(&cursors[expert], 1)] = row; });
  }

 private:
  template <class Visit>
  static TW_DEVICE void for_each_row(const Args& args, const Visit& visit) {
    for (int row = thread_index(); row < args.rows; row += kBlockThreads) {
      const int id = args.expert_ids[row / args.ids_per_run * args.id_stride + row % args.ids_per_run];
      if (id >= args.first_expert && id - args.first_expert < args.experts) visit(row, id - args.first_expert);
    }
  }
};

}  // namespace tw
