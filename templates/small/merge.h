#pragma once

#include "templates/attention/args.h"
#include "templates/attention/softmax.h"
#include "templates/common/memory.h"
#include "templates/common/numeric.h"
#include "templates/small/args.h"
#include "templates/small/run.h"

namespace tw::merge {

template <class Given>
struct Spec {
  using In = typename Given::In;
  using Out = typename Given::Out;
  static constexpr int kAlign = Given::kAlign;  // of the inputs
  static_assert(kIsHalf<In> || kSame<In, float>);
  static_assert(kIsHalf<Out> || kSame<Out, float>);
  static_assert(kIsAlignment<kAlign, In>);
};

// Joins two attention results over disjoint keys by their log-sum-exps. A block joins one row at a time.
template <class Given>
struct Kernel {
  using Args = attention::MergeArgs;

  static TW_DEVICE void run(const Args& args) {
    for (int64 row = block_index(); row < int64{args.tokens} * args.heads; row += kMaxBlocks) {
      merge_row(args, static_cast<int>(row / args.heads), static_cast<int>(row % args.heads));
    }
  }

  static TW_DEVICE void merge_row(const Args& args, int token, int head) {
    using S = Spec<Given>;
    const float a_lse = *args.a_lse.at(token, head);
    const float b_lse = *args.b_lse.at(token, head);
    // The result may replace either input.
    block_barrier();
    attention::RowSoftmax softmax;
    softmax.raise_to(float_max(a_lse, b_lse) * kLog2E);
    const float a_weight = softmax.add(a_lse * kLog2E);
    const float b_weight = softmax.add(b_lse * kLog2E);
    const float normaliser = softmax.normaliser();
    // The values of an empty part are never read.
    const char* a_row = a_lse == -infinity() ? nullptr : args.a.row(token, head);
    const char* b_row = b_lse == -infinity() ? nullptr : args.b.row(token, head);
    constexpr int kRun = 4;
    for (int first = thread_index() * kRun; first < args.v_dim; first += kBlockThreads * kRun) {
      float a[kRun];
      float b[kRun];
      load_from_row<typename S::In, S::kAlign>(a, a_row, first, args.v_dim);
      load_from_row<typename S::In, S::kAlign>(b, b_row, first, args.v_dim);
      TW_UNROLL
      for (int i = 0; i < kRun; ++i) a[i] = a_weight * normaliser * a[i] + b_weight * normaliser * b[i];
      store_in_row<typename S::Out, kRun>(args.out.row(token, head), first, args.v_dim, a);
    }
    if (thread_index() == 0) *args.lse.at(token, head) = softmax.log_sum_exp();
  }
};

}  // namespace tw::merge
