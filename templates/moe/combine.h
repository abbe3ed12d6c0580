#pragma once

#include "templates/moe/args.h"
#include "templates/small/run.h"

namespace tw::moe {

// Sums a token's results in FP32, in the order of its choices. The down GEMM has weighted them.
template <class Given>
class CombineKernel {
  struct Spec {
    using T = typename Given::T;
    static_assert(kIsHalf<T>);
  };
  using T = typename Spec::T;

 public:
  using Args = CombineArgs;

  static TW_DEVICE void run(const Args& args) {
    for_matrix_runs(args.tokens, args.hidden, [&](int64 token, int column, int count) {
      if (count <= 0) return;
      float sums[kRunLength] = {};
      for (int first = 0; first < args.top_k; first += kInFlight)
        add_choices(args, static_cast<int>(token), first, column, sums);
      store_in_row<T, kRunLength>(args.out.row(0, static_cast<int>(token)), column, args.hidden, sums);
    });
  }

 private:
  static constexpr int kInFlight = 8;
  static constexpr int kRunBytes = kRunLength * kSizeOf<T>;

  // Each kind of load has a loop of its own, so that they overlap.
  static TW_DEVICE void add_choices(const Args& args, int token, int first, int column, float (&sums)[kRunLength]) {
    bool present[kInFlight];
    TW_UNROLL
    for (int i = 0; i < kInFlight; ++i) present[i] = first + i < args.top_k;
    if (args.expert_ids.data != nullptr) {
      const int* ids = args.expert_ids.at<int>(token);
      int experts[kInFlight];
      TW_UNROLL
      for (int i = 0; i < kInFlight; ++i) experts[i] = ids[min(first + i, args.top_k - 1)];
      TW_UNROLL
      for (int i = 0; i < kInFlight; ++i) present[i] &= args.local.contains(experts[i]);
    }
    Words<kRunBytes> runs[kInFlight] = {};
    TW_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const char* row = args.results.row(0, token * args.top_k + first + i);
      if (present[i]) runs[i] = load_aligned<kRunBytes>(row + int64{column} * kSizeOf<T>);
    }
    TW_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      TW_UNROLL
      for (int j = 0; j < kRunLength; ++j) sums[j] += to_float(element_of<T>(runs[i], j));
    }
  }
};

}  // namespace tw::moe
