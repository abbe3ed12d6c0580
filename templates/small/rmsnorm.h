#pragma once

#include "templates/common/numeric.h"
#include "templates/small/block_reduce.h"
#include "templates/small/rmsnorm_args.h"
#include "templates/small/run.h"

namespace tw::rmsnorm {

template <class Given>
struct Spec : RowSpec<Given> {
  static constexpr bool kResidual = Given::kResidual;
};

// A block takes a row. Both passes give a value to the same thread, so `out` may be `x`.
template <class Given>
struct Kernel {
  using Args = rmsnorm::Args;
  using S = Spec<Given>;
  using T = typename S::T;
  static constexpr int kAlign = S::kAlign;

  static TW_DEVICE void run(const Args& args) {
    for_block_items(int64{args.tokens} * args.heads, [&](int64 item) {
      const int64 token = item / args.heads;
      const int64 head = item % args.heads;
      const T* row = args.x.at<T>(token, head);
      if constexpr (S::kResidual) {
        add_to(args.residual.at<T>(token, head), row, args.hidden);
        row = args.residual.at<T>(token, head);
      }
      const float factor = rsqrt_fast(sum_of_squares(row, args.hidden) / args.hidden + args.epsilon);
      for_row_runs(args.hidden, [&](int column, int count) {
        Run<float> values = load_floats<kAlign>(row + column, count);
        const Run<float> weights = load_floats<kAlign>(args.weight.at<T>(0) + column, count);
        TW_UNROLL
        for (int i = 0; i < kRunLength; ++i) values[i] = values[i] * factor * weights[i];
        store_run<kAlign>(args.out.at<T>(token, head) + column, rounded<T>(values), count);
      });
    });
  }

  static TW_DEVICE void add_to(T* residual, const T* x, int hidden) {
    for_row_runs(hidden, [&](int column, int count) {
      Run<float> sums = load_floats<kAlign>(residual + column, count);
      const Run<float> values = load_floats<kAlign>(x + column, count);
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) sums[i] += values[i];
      store_run<kAlign>(residual + column, rounded<T>(sums), count);
    });
  }

  static TW_DEVICE float sum_of_squares(const T* row, int hidden) {
    float sum = 0;
    for_row_runs(hidden, [&](int column, int count) {
      const Run<float> values = load_floats<kAlign>(row + column, count);
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) sum += values[i] * values[i];
    });
    return block_sum(sum);
  }
};

}  // namespace tw::rmsnorm
