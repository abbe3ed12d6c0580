#pragma once

#include "templates/attention/softmax.h"
#include "templates/attention/spec.h"
#include "templates/attention/split_kv/splits.h"
#include "templates/common/memory.h"
#include "templates/common/wave.h"

namespace tw::attention {

template <class Given>
struct MergeSpec : IndexSpec<Given> {
  using Out = typename Given::Out;
  static constexpr int kVDim = Given::kVDim;
};

// The last kernel of split-KV decode. It takes the attention kernel's own arguments, so the two can't disagree on a
// shape.
//
// There is a wave for each row of each split. The waves of a sequence's splits partition the row's columns, and the
// more splits there are, the more lanes share a run of columns. So a lane's work hardly grows with the splits.
template <class Given>
class MergeSplits {
  using Spec = MergeSpec<Given>;

 public:
  using Args = AttentionArgs;

  static TW_DEVICE void run(const Args& args) {
    const int blocks_each = ceil_div(args.batch.q_len * args.heads(), kBlockWaves);
    const int number = block_index() / blocks_each;
    const KvSplit split = find_split<Spec>(args, number);
    if (split.count < 2) return;
    const int row = block_index() % blocks_each * kBlockWaves + wave_index();
    const int token = row / args.heads();
    const int head = row % args.heads();
    const TokenRange tokens = tokens_of(args.batch, split.sequence);
    if (token >= tokens.count || tokens.count > args.batch.q_len) return;

    int sharers = 1;
    while (sharers < kMaxSharers && 2 * sharers <= split.count) sharers *= 2;
    const int wave_columns = kWaveSize / sharers * kRun;
    int first = (number - split.first) * wave_columns;
    if (first >= Spec::kVDim) return;

    const Partials partials{args, split.count, args.partial_row(split.first, token, head), args.partial_row(1, 0, 0)};
    const RowSoftmax softmax = partials.softmax();
    if (first == 0 && lane_index() == 0 && args.lse.data != nullptr) {
      *args.lse.at(tokens.first + token, head) = softmax.log_sum_exp();
    }
    for (; first < Spec::kVDim; first += split.count * wave_columns) {
      partials.merge(softmax, sharers, first + lane_index() / sharers * kRun, args.out.row(tokens.first + token, head));
    }
  }

 private:
  static constexpr int kRun = 4;
  // More would read less than a sector of each split.
  static constexpr int kMaxSharers = kWaveSize / 2;

  // One row's results from each split. An empty split leaves zeros.
  struct Partials {
    const Args& args;
    int count;
    int64 first, stride;

    TW_DEVICE float score(int split) const { return args.split_kv.partial_lse[first + split * stride] * kLog2E; }

    TW_DEVICE RowSoftmax softmax() const {
      float max_score = -infinity();
      for (int split = lane_index(); split < count; split += kWaveSize) max_score = float_max(max_score, score(split));
      RowSoftmax result{wave_max(max_score)};
      for (int split = lane_index(); split < count; split += kWaveSize) result.add(score(split));
      result.sum = wave_sum(result.sum);
      return result;
    }

    TW_DEVICE void merge(const RowSoftmax& softmax, int sharers, int column, char* out) const {
      constexpr int kAlign = Spec::kVDim % kRun == 0 ? 16 : 4;
      const int sharer = lane_index() & (sharers - 1);
      float acc[kRun] = {};
      for (int split = sharer; split < count; split += sharers) {
        const float* row = args.split_kv.partial_out + (first + split * stride) * Spec::kVDim;
        float values[kRun];
        load_from_row<fp32, kAlign>(values, reinterpret_cast<const char*>(row), column, Spec::kVDim);
        const float weight = softmax.probability(score(split));
        TW_UNROLL
        for (int i = 0; i < kRun; ++i) acc[i] += weight * values[i];
      }
      for (int mask = 1; mask < sharers; mask *= 2) {
        TW_UNROLL
        for (float& value : acc) value += shuffle_xor(value, mask);
      }
      TW_UNROLL
      for (float& value : acc) value *= softmax.normaliser();
      if (sharer == 0) store_in_row<typename Spec::Out, kRun>(out, column, Spec::kVDim, acc);
    }
  };
};

}  // namespace tw::attention
