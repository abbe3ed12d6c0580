#pragma once

#include "templates/attention/sequence.h"
#include "templates/attention/softmax.h"
#include "templates/common/memory.h"
#include "templates/elementwise/args.h"

// Joins attention results over disjoint keys by their log-sum-exps. A block joins one row at a time.
namespace tw {

// Returns the whole's log-sum-exp. The values of an empty part are never read.
template <class In, class Out, int Align, class LseOf, class ValuesOf>
TW_DEVICE float merge_row(int parts, const LseOf& lse_of, const ValuesOf& values_of, char* out, int length) {
  constexpr int kRun = 4;
  OnlineSoftmax softmax;
  for (int part = 0; part < parts; ++part) softmax.raise_to(lse_of(part) * kLog2E);
  for (int part = 0; part < parts; ++part) softmax.add(lse_of(part) * kLog2E);
  const float normaliser = softmax.normaliser();
  for (int first = thread_index() * kRun; first < length; first += kBlockThreads * kRun) {
    float sums[kRun] = {};
    for (int part = 0; part < parts; ++part) {
      const float lse = lse_of(part);
      float values[kRun];
      load_from_row<In, Align>(values, lse == -infinity() ? nullptr : values_of(part), first, length);
      const float weight = softmax.weight(lse * kLog2E) * normaliser;
      TW_UNROLL
      for (int i = 0; i < kRun; ++i) sums[i] += weight * values[i];
    }
    store_in_row<Out, kRun>(out, first, length, sums);
  }
  return softmax.log_sum_exp();
}

// The second stage of split decode. It takes the first stage's own arguments, so the two can't disagree on a shape.
template <class Spec>
struct MergeSplits {
  using Args = AttentionArgs;

  static TW_DEVICE void run(const Args& args) {
    const int head = block_index() % args.heads();
    const int query = block_index() / args.heads();
    const TokenRange tokens = tokens_of(args.batch, query / args.batch.q_len);
    if (tokens.count != args.batch.q_len) return;
    const int token = tokens.first + query % args.batch.q_len;

    const Partials& partials = args.partials;
    const int64 first = int64{block_index()} * partials.splits;
    const float lse = merge_row<fp32, typename Spec::Out, Spec::kVDim % 4 == 0 ? 16 : 4>(
        partials.splits, [&](int split) { return partials.lses[first + split]; },
        [&](int split) { return reinterpret_cast<const char*>(partials.values + (first + split) * Spec::kVDim); },
        args.out.row(token, head), Spec::kVDim);
    if (thread_index() == 0 && args.lse.data != nullptr) *args.lse.at(token, head) = lse;
  }
};

template <class Spec>
struct MergePair {
  using Args = MergeArgs;

  static TW_DEVICE void run(const Args& args) {
    for (int64 row = block_index(); row < int64{args.tokens} * args.heads; row += kMostBlocks) {
      merge(args, static_cast<int>(row / args.heads), static_cast<int>(row % args.heads));
    }
  }

  static TW_DEVICE void merge(const Args& args, int token, int head) {
    const float a_lse = *args.a_lse.at(token, head);
    const float b_lse = *args.b_lse.at(token, head);
    // The result may replace either input.
    block_barrier();
    const float lse = merge_row<typename Spec::In, typename Spec::Out, Spec::kAlign>(
        2, [&](int part) { return part == 0 ? a_lse : b_lse; },
        [&](int part) { return part == 0 ? args.a.row(token, head) : args.b.row(token, head); },
        args.out.row(token, head), args.v_dim);
    if (thread_index() == 0) *args.lse.at(token, head) = lse;
  }
};

}  // namespace tw
