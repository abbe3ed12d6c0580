#pragma once

#include "templates/common/numeric.h"
#include "templates/small/activation_functions.h"
#include "templates/small/ranking.h"
#include "templates/small/route_args.h"

namespace tw::route {

// The MoE router, in which a wave takes a token. A `Plain` one has no bias and no groups, so that the keys are the
// logits. Any other keeps them in shared memory, and its wave must be the whole block.
template <class Logit, bool Plain, bool Sigmoid>
class Router {
  static_assert(Plain || kBlockWaves == 1);

 public:
  static TW_DEVICE void route(const Args& args, int64 token) {
    const Logits logits{args.logits.at<Logit>(token)};
    float* weights = args.expert_weights.at<float>(token);
    float max_logit = args.min_key;
    if constexpr (!Plain) {
      for_lanes(args.experts, [&](int expert) { max_logit = float_max(max_logit, logits[expert]); });
      max_logit = wave_max(max_logit);
      write_keys(args, logits, max_logit);
      if (args.top_groups < args.groups) drop_groups(args);
    }
    const auto key_of = [&](int expert) { return Plain ? logits[expert] : keys().experts[expert]; };
    Ranking<kHeldExperts / kWaveSize, decltype(key_of)> ranking(args.experts, key_of,
                                                                Plain ? args.min_key : -infinity());

    // Each lane keeps one place. Only the scores of a top k longer than the wave wait in memory for their total.
    float total = 0;
    float last_score = 0;
    for (int first = 0; first < args.top_k; first += kWaveSize) {
      Choice own{};
      for (int place = first; place < min(first + kWaveSize, args.top_k); ++place) {
        const Choice choice = ranking.next();
        if (Plain && place == 0) max_logit = choice.key;
        if (place - first == lane_index()) own = choice;
      }
      const int place = first + lane_index();
      if (place >= args.top_k) continue;
      args.expert_ids.at<int32>(token)[place] = own.index;
      last_score = score(Plain ? own.key : ordered(args, logits[own.index]), max_logit);
      total += last_score;
      if (place + kWaveSize < args.top_k) weights[place] = last_score;
    }
    total = args.renormalize ? wave_sum(total) : denominator(args, logits, max_logit);
    for_lanes(args.top_k, [&](int place) {
      const float own_score = place + kWaveSize < args.top_k ? weights[place] : last_score;
      weights[place] = total == 0 ? own_score : own_score / total * args.scale;
    });
  }

 private:
  static constexpr int kHeldExperts = 256;

  struct Logits {
    const Logit* values;
    TW_DEVICE float operator[](int expert) const { return to_float(values[expert]); }
  };

  static TW_DEVICE Keys& keys() { return *reinterpret_cast<Keys*>(shared_memory()); }

  // Args::ordered, in one instruction.
  static TW_DEVICE float ordered(const Args& args, float logit) { return float_max(logit, args.min_key); }

  template <class Visit>
  static TW_DEVICE void for_lanes(int count, const Visit& visit) {
    for (int i = lane_index(); i < count; i += kWaveSize) visit(i);
  }

  // Softmax's is not yet divided by `denominator`. The equality covers infinite logits, whose difference is NaN.
  static TW_DEVICE float score(float logit, float max_logit) {
    if constexpr (Sigmoid) return sigmoid(logit);
    return logit == max_logit ? 1.0F : exp2_fast((logit - max_logit) * kLog2E);
  }

  static TW_DEVICE float denominator(const Args& args, Logits logits, float max_logit) {
    if constexpr (Sigmoid) return 1;
    float total = 0;
    for_lanes(args.experts, [&](int expert) { total += score(ordered(args, logits[expert]), max_logit); });
    return wave_sum(total);
  }

  static TW_DEVICE void write_keys(const Args& args, Logits logits, float max_logit) {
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
    for_lanes(args.groups, [&](int group) {
      // An odd distance between the lanes' keys spreads them over the banks.
      const int start = size % 2 == 0 ? group % size : 0;
      keys().groups[group] = args.group_key(keys().experts + group * size, start);
    });
    block_barrier();
    const auto key_of = [](int group) { return keys().groups[group]; };
    Ranking<kMaxGroups / kWaveSize, decltype(key_of)> ranking(args.groups, key_of);
    Choice last_kept{};
    for (int place = 0; place < args.top_groups; ++place) last_kept = ranking.next();
    for_lanes(args.experts, [&](int expert) {
      if (last_kept.beats({keys().groups[expert / size], expert / size})) keys().experts[expert] = -infinity();
    });
  }
};

}  // namespace tw::route
