#pragma once

#include "templates/common/wave.h"
#include "templates/moe/args.h"
#include "templates/small/activation_functions.h"

namespace tw {

// Picks a token's best experts and weighs them. A block is one wave, and serves one token.
template <class Spec>
class Route {
 public:
  using Args = RouteArgs;

  static TW_DEVICE void run(const Args& args) {
    const int token = block_index();
    const Routing& routing = args.routing;
    const auto* logits = reinterpret_cast<const float*>(args.logits.row(0, token));
    Choice choice{infinity(), -1};
    float highest = 0;
    float total = 0;
    for (int place = 0; place < routing.top_k; ++place) {
      choice = best_after(choice, logits, args.experts);
      if (place == 0) highest = choice.logit;
      const float weight = args.sigmoid ? sigmoid(choice.logit) : relative_weight(choice.logit, highest);
      total += weight;
      if (lane_index() != 0) continue;
      routing.id(token, place) = choice.expert;
      routing.weight(token, place) = weight;
    }
    if (!args.renormalize) total = args.sigmoid ? 1.0F : softmax_total(logits, args.experts, highest);
    if (lane_index() != 0 || total == 0) return;
    for (int place = 0; place < routing.top_k; ++place) routing.weight(token, place) /= total;
  }

 private:
  struct Choice {
    float logit;
    int expert;

    TW_DEVICE bool beats(const Choice& other) const {
      return logit > other.logit || (logit == other.logit && expert < other.expert);
    }
  };

  // NaN counts as -inf, so that every token gets experts that exist.
  static TW_DEVICE float ordered(float logit) { return float_max(logit, -infinity()); }

  // The equality covers infinite logits, whose difference is NaN.
  static TW_DEVICE float relative_weight(float logit, float highest) {
    return logit == highest ? 1.0F : exp2_fast((logit - highest) * kLog2E);
  }

  static TW_DEVICE Choice best_after(const Choice& previous, const float* logits, int experts) {
    Choice best{-infinity(), experts};
    for (int expert = lane_index(); expert < experts; expert += kWaveSize) {
      const Choice each{ordered(logits[expert]), expert};
      if (previous.beats(each) && each.beats(best)) best = each;
    }
    for (int mask = 1; mask < kWaveSize; mask *= 2) {
      const Choice other{shuffle_xor(best.logit, mask),
                         static_cast<int>(shuffle_xor(static_cast<uint32>(best.expert), mask))};
      if (other.beats(best)) best = other;
    }
    return best;
  }

  static TW_DEVICE float softmax_total(const float* logits, int experts, float highest) {
    float total = 0;
    for (int expert = lane_index(); expert < experts; expert += kWaveSize) {
      total += relative_weight(ordered(logits[expert]), highest);
    }
    return wave_sum(total);
  }
};

}  // namespace tw
