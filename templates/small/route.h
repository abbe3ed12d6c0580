#pragma once

#include "templates/common/wave.h"
#include "templates/small/activation_functions.h"
#include "templates/small/route_args.h"
#include "templates/small/run.h"

namespace tw::route {

// The MoE router. A block is one wave, which takes a token and finds its top k with k rounds of argmax.
template <class Given>
class Kernel {
  struct Spec {
    static constexpr bool kPlain = Given::kPlain;      // no bias and no groups, so that the keys are the logits
    static constexpr bool kSigmoid = Given::kSigmoid;  // or softmax
    static_assert(kBlockWaves == 1);
  };

 public:
  using Args = route::Args;

  static TW_DEVICE void run(const Args& args) {
    for_block_items(args.tokens, [&](int64 token) {
      route(args, args.logits.at<float>(token), args.expert_ids.at<int32>(token), args.expert_weights.at<float>(token));
    });
  }

 private:
  struct Choice {
    float key;
    int index;

    // Short circuits would compile to branches, which keep a round's loads from overlapping.
    TW_DEVICE bool beats(const Choice& other) const {
      return ((key > other.key) | ((key == other.key) & (index < other.index))) != 0;
    }
  };

  static TW_DEVICE Keys& keys() { return *reinterpret_cast<Keys*>(shared_memory()); }

  // Args::ordered, in one instruction.
  static TW_DEVICE float ordered(const Args& args, float logit) { return float_max(logit, args.min_key); }

  static TW_DEVICE void route(const Args& args, const float* logits, int32* ids, float* weights) {
    float max_logit = args.min_key;
    if constexpr (!Spec::kPlain) {
      for_lanes(args.experts, [&](int expert) { max_logit = float_max(max_logit, logits[expert]); });
      max_logit = wave_max(max_logit);
      write_keys(args, logits, max_logit);
      if (args.top_groups < args.groups) drop_groups(args);
    }
    const auto key_of = [&](int expert) {
      return Spec::kPlain ? ordered(args, logits[expert]) : keys().experts[expert];
    };
    Choice choice{infinity(), -1};
    float total = 0;
    for (int place = 0; place < args.top_k; ++place) {
      choice = best_after(choice, args.experts, key_of);
      if (Spec::kPlain && place == 0) max_logit = choice.key;
      const float weight = score(Spec::kPlain ? choice.key : ordered(args, logits[choice.index]), max_logit);
      total += weight;
      if (lane_index() != 0) continue;
      ids[place] = choice.index;
      weights[place] = weight;
    }
    if (!args.renormalize) total = denominator(args, logits, max_logit);
    if (lane_index() != 0 || total == 0) return;
    for (int place = 0; place < args.top_k; ++place) weights[place] = weights[place] / total * args.scale;
  }

  template <class Visit>
  static TW_DEVICE void for_lanes(int count, const Visit& visit) {
    for (int i = lane_index(); i < count; i += kWaveSize) visit(i);
  }

  // Softmax's is not yet divided by `denominator`. The equality covers infinite logits, whose difference is NaN.
  static TW_DEVICE float score(float logit, float max_logit) {
    if constexpr (Spec::kSigmoid) return sigmoid(logit);
    return logit == max_logit ? 1.0F : exp2_fast((logit - max_logit) * kLog2E);
  }

  static TW_DEVICE float denominator(const Args& args, const float* logits, float max_logit) {
    if constexpr (Spec::kSigmoid) return 1;
    float total = 0;
    for_lanes(args.experts, [&](int expert) { total += score(ordered(args, logits[expert]), max_logit); });
    return wave_sum(total);
  }

  template <class KeyOf>
  static TW_DEVICE Choice best_after(const Choice& previous, int count, const KeyOf& key_of) {
    Choice best{-infinity(), count};
    for_lanes(count, [&](int i) {
      const Choice each{key_of(i), i};
      const bool is_left = previous.beats(each);
      const bool is_better = each.beats(best);
      if (is_left && is_better) best = each;
    });
    for (int mask = 1; mask < kWaveSize; mask *= 2) {
      const Choice other{shuffle_xor(best.key, mask),
                         static_cast<int>(shuffle_xor(static_cast<uint32>(best.index), mask))};
      if (other.beats(best)) best = other;
    }
    return best;
  }

  static TW_DEVICE void write_keys(const Args& args, const float* logits, float max_logit) {
    const float total = args.ranks_by_score() ? denominator(args, logits, max_logit) : 1;
    for_lanes(args.experts, [&](int expert) {
      const float logit = ordered(args, logits[expert]);
      keys().experts[expert] =
          args.ranks_by_score() ? args.key_of_score(expert, score(logit, max_logit) / total) : logit;
    });
  }

  // Gives the experts outside the best `top_groups` groups a key of -inf, which is below every other.
  static TW_DEVICE void drop_groups(const Args& args) {
    const int size = args.group_size();
    block_barrier();
    for_lanes(args.groups, [&](int group) { keys().groups[group] = args.group_key(keys().experts + group * size); });
    block_barrier();
    Choice last_kept{infinity(), -1};
    for (int place = 0; place < args.top_groups; ++place) {
      last_kept = best_after(last_kept, args.groups, [](int group) { return keys().groups[group]; });
    }
    for_lanes(args.experts, [&](int expert) {
      if (last_kept.beats({keys().groups[expert / size], expert / size})) keys().experts[expert] = -infinity();
    });
  }
};

}  // namespace tw::route
