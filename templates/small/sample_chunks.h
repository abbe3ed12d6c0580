#pragma once

#include "templates/common/numeric.h"
#include "templates/common/wave.h"
#include "templates/small/run.h"
#include "templates/small/sample_args.h"
#include "templates/small/sample_draw.h"
#include "templates/small/sample_run.h"

namespace tw::sample {

// The first kernel of a spread `sample`: many blocks read each row once, and leave a summary of each chunk. Those
// settle a draw that has no filter, and tell sample.h which few chunks a filter must look at.
template <class Given>
struct SampleChunks {
  using Args = sample::Args;
  using S = Spec<Given>;
  using T = typename S::T;

  static TW_DEVICE void run(const Args& args) {
    for_matrix_runs(args.rows, args.vocab, [&](int64 row, int first, int count) {
      const auto store = [&](Summarised logits_as, ChunkSummary summary) {
        if (count > 0 && first % kChunkValues == 0) args.summaries_of(row, logits_as)[first / kChunkValues] = summary;
      };
      Run<float> logits = load_logits<S::kAlign>(args.logits.at<T>(row) + first, count);
      float top = top_of(logits);
      store(Summarised::as_given, {top, mass_of(weights_of(logits, top, kToBase2)), 0, 0});
      if (!args.draws()) return;

      if (const Adjustment adjustment = args.adjustment(row); adjustment.applies()) {
        adjust<S::kAlign>(logits, first, count, adjustment);
        top = top_of(logits);
      }
      ChunkSummary summary{top, 0, 0, 0};
      if (args.races_whole_row(row)) {
        const Run<float> weights = weights_of(logits, top, args.sharpness(row));
        const Entrant winner = race(weights, first, Noise(args.seeds[row], args.positions[row]));
        summary = {top, mass_of(weights), winner.score, winner.id};
      }
      store(Summarised::to_draw, summary);
    });
  }

 private:
  static TW_DEVICE float top_of(const Run<float>& logits) {
    float top = logits[0];
    TW_UNROLL
    for (int i = 1; i < kRunLength; ++i) top = float_max(top, logits[i]);
    return wave_max<1, kChunkLanes>(top);
  }

  static TW_DEVICE Run<float> weights_of(const Run<float>& logits, float top, float sharpness) {
    // Subtracting a top of -inf would give NaN.
    const Weighting weighting{float_max(top, -kLargestFloat), sharpness};
    Run<float> weights;
    TW_UNROLL
    for (int i = 0; i < kRunLength; ++i) weights[i] = weight(logits[i], weighting);
    return weights;
  }

  static TW_DEVICE float mass_of(const Run<float>& weights) {
    float sum = 0;
    TW_UNROLL
    for (int i = 0; i < kRunLength; ++i) sum += weights[i];
    return wave_sum<1, kChunkLanes>(sum);
  }

  static TW_DEVICE Entrant race(const Run<float>& weights, int first, Noise noise) {
    Entrant leader{0, 0};
    TW_UNROLL
    for (int i = 0; i < kRunLength; ++i) {
      const float score = race_score(weights[i], noise, first + i);
      if (score > leader.score) leader = {score, first + i};
    }
    return best_of_lanes<kChunkLanes>(leader);
  }
};

}  // namespace tw::sample
