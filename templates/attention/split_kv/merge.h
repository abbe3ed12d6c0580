#pragma once

#include "templates/attention/softmax.h"
#include "templates/attention/split_kv/splits.h"
#include "templates/common/memory.h"
#include "templates/common/wave.h"

namespace tw {

// The last stage of split decode. It takes the attention kernel's own arguments, so the two can't disagree on a shape.
//
// There is a wave for each row of each piece. The waves of a sequence's pieces part the row's columns, and the more
// pieces there are, the more lanes share a run of columns. So a lane's work hardly grows with the splits.
template <class Spec>
class MergeSplits {
 public:
  using Args = AttentionArgs;

  static TW_DEVICE void run(const Args& args) {
    const int blocks_each = ceil_div(args.batch.q_len * args.heads(), kBlockWaves);
    const int number = block_index() / blocks_each;
    const Piece piece = find_piece<Spec>(args, number);
    if (piece.count < 2) return;
    const int row = block_index() % blocks_each * kBlockWaves + wave_index();
    const int token = row / args.heads();
    const int head = row % args.heads();
    const TokenRange tokens = tokens_of(args.batch, piece.sequence);
    if (token >= tokens.count || tokens.count > args.batch.q_len) return;

    int sharers = 1;
    while (sharers < kMaxSharers && 2 * sharers <= piece.count) sharers *= 2;
    const int wave_columns = kWaveSize / sharers * kRun;
    int first = (number - piece.first) * wave_columns;
    if (first >= Spec::kVDim) return;

    const Parts parts{args, piece.count, args.partial_row(piece.first, token, head), args.partial_row(1, 0, 0)};
    const OnlineSoftmax softmax = parts.softmax();
    if (first == 0 && lane_index() == 0 && args.lse.data != nullptr) {
      *args.lse.at(tokens.first + token, head) = softmax.log_sum_exp();
    }
    for (; first < Spec::kVDim; first += piece.count * wave_columns) {
      parts.merge(softmax, sharers, first + lane_index() / sharers * kRun, args.out.row(tokens.first + token, head));
    }
  }

 private:
  static constexpr int kRun = 4;
  // More would read less than a sector of each part.
  static constexpr int kMaxSharers = kWaveSize / 2;

  // One row's results from each split. An empty split leaves zeros.
  struct Parts {
    const Args& args;
    int count;
    int64 first, stride;

    TW_DEVICE float score(int part) const { return args.splits.lses[first + part * stride] * kLog2E; }

    TW_DEVICE OnlineSoftmax softmax() const {
      float highest = -infinity();
      for (int part = lane_index(); part < count; part += kWaveSize) highest = float_max(highest, score(part));
      OnlineSoftmax result{wave_max(highest)};
      for (int part = lane_index(); part < count; part += kWaveSize) result.add(score(part));
      result.sum = wave_sum(result.sum);
      return result;
    }

    TW_DEVICE void merge(const OnlineSoftmax& softmax, int sharers, int column, char* out) const {
      constexpr int kAlign = Spec::kVDim % kRun == 0 ? 16 : 4;
      const int sharer = lane_index() & (sharers - 1);
      float sums[kRun] = {};
      for (int part = sharer; part < count; part += sharers) {
        const float* row = args.splits.values + (first + part * stride) * Spec::kVDim;
        float values[kRun];
        load_from_row<fp32, kAlign>(values, reinterpret_cast<const char*>(row), column, Spec::kVDim);
        const float weight = softmax.weight(score(part));
        TW_UNROLL
        for (int i = 0; i < kRun; ++i) sums[i] += weight * values[i];
      }
      for (int mask = 1; mask < sharers; mask *= 2) {
        TW_UNROLL
        for (float& sum : sums) sum += shuffle_xor(sum, mask);
      }
      TW_UNROLL
      for (float& sum : sums) sum *= softmax.normaliser();
      if (sharer == 0) store_in_row<typename Spec::Out, kRun>(out, column, Spec::kVDim, sums);
    }
  };
};

}  // namespace tw
