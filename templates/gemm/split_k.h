#pragma once

#include "templates/common/memory.h"
#include "templates/gemm/args.h"

namespace tw::gemm {

// Split-K's reduction: adds up the partial accumulators in the order of K. A thread takes one run of one row.
template <class Given>
class SplitKReduceKernel {
  struct Spec {
    using Out = typename Given::Out;
    static constexpr int kGrouping = Given::kGrouping;  // a Grouping
  };

 public:
  using Args = gemm::Args;

  static TW_DEVICE void run(const Args& args) {
    const int blocks_per_row = reduce_blocks_per_row(args.n);
    const int first = (block_index() % blocks_per_row * kBlockThreads + thread_index()) * kRun;
    const int row = block_index() / blocks_per_row / args.gemms();
    const bool second = block_index() / blocks_per_row % args.gemms() != 0;
    char* out = out_row(args, row, second);
    if (out == nullptr || first >= args.n) return;

    // The end of the last run may never have been written, and is never stored.
    const int64 offset = (second ? args.splits.second_offset : 0) + int64{first} * kSizeOf<fp32>;
    float acc[kRun] = {};
    for (int batch = 0; batch < args.splits.count; batch += kInFlight) {
      Words<16> parts[kInFlight] = {};
      TW_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (batch + i < args.splits.count)
          parts[i] = load_aligned<16>(args.splits.partials.row(batch + i, row) + offset);
      }
      TW_UNROLL
      for (int i = 0; i < kInFlight * kRun; ++i) acc[i % kRun] += element_of<fp32>(parts[i / kRun], i % kRun);
    }
    store_in_row<typename Spec::Out, kRun>(out, first, args.n, acc);
  }

 private:
  static constexpr int kRun = kReduceRun;
  // The kernel is so short that its time is the latency of its loads.
  static constexpr int kInFlight = 8;

  // Null if the row is not in use.
  static TW_DEVICE char* out_row(const Args& args, int row, bool second) {
    if constexpr (Spec::kGrouping == kOneGroup) {
      return args.out.row(0, row);
    } else if constexpr (Spec::kGrouping == kMaskedGroups) {
      return row % args.m < args.row_counts[row / args.m] ? args.out.row(row / args.m, row % args.m) : nullptr;
    } else {
      if (row >= *args.sorted.used_rows) return nullptr;
      return (second ? MatrixView(args.second.out) : MatrixView(args.out)).row(0, args.sorted.rows[row]);
    }
  }
};

}  // namespace tw::gemm
