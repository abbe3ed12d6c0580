#pragma once

#include "templates/small/activation_functions.h"
#include "templates/small/args.h"
#include "templates/small/block_reduce.h"
#include "templates/small/run.h"

namespace tw {

// A block takes a token. Nothing is sorted: an expert's place, like a group's, is the count of those that beat it.
template <class Spec>
class GroupedRouter {
 public:
  using Args = RouterArgs;

  static TW_DEVICE void run(const Args& args) {
    RouterShared& shared = *reinterpret_cast<RouterShared*>(shared_memory());
    for_block_items(args.tokens, [&](int64 token) {
      score_experts(args, args.logits.at<float>(token), shared);
      block_barrier();
      place_groups(args, shared);
      block_barrier();
      choose_experts(args, shared, args.expert_ids.at<int32>(token));
      block_barrier();
      weigh_choices(args, shared, args.expert_weights.at<float>(token));
    });
  }

 private:
  template <class Visit>
  static TW_DEVICE void share_out(int count, const Visit& visit) {
    for (int i = thread_index(); i < count; i += kBlockThreads) visit(i);
  }

  static TW_DEVICE int count_better(const float* keys, int first, int count, int own) {
    const float own_key = keys[own];
    int better = 0;
    for (int other = first; other < first + count; ++other) {
      const float key = keys[other];
      better += key > own_key || (key == own_key && other < own) ? 1 : 0;
    }
    return better;
  }

  // The equality covers infinite logits, whose difference is NaN.
  static TW_DEVICE float relative_weight(float logit, float highest) {
    return logit == highest ? 1.0F : exp2_fast((logit - highest) * kLog2E);
  }

  static TW_DEVICE void score_experts(const Args& args, const float* logits, RouterShared& shared) {
    float highest = kLowestKey;
    float total = 0;
    if constexpr (!Spec::kSigmoid) {
      share_out(args.experts, [&](int expert) { highest = float_max(highest, logits[expert]); });
      highest = block_max(highest);
      share_out(args.experts, [&](int expert) { total += relative_weight(ordered_key(logits[expert]), highest); });
      total = block_sum(total);
    }
    share_out(args.experts, [&](int expert) {
      const float logit = ordered_key(logits[expert]);
      const float score = Spec::kSigmoid ? sigmoid(logit) : relative_weight(logit, highest) / total;
      shared.scores[expert] = score;
      shared.keys[expert] = ordered_key(args.key_of(expert, logit, score));
    });
  }

  static TW_DEVICE void place_groups(const Args& args, RouterShared& shared) {
    share_out(args.groups,
              [&](int group) { shared.group_keys[group] = args.group_key(shared.keys + group * args.group_size()); });
    block_barrier();
    share_out(args.groups,
              [&](int group) { shared.group_places[group] = count_better(shared.group_keys, 0, args.groups, group); });
  }

  static TW_DEVICE void choose_experts(const Args& args, RouterShared& shared, int32* ids) {
    const int size = args.group_size();
    const auto is_kept = [&](int group) { return shared.group_places[group] < args.top_groups; };
    share_out(args.experts, [&](int expert) {
      if (!is_kept(expert / size)) return;
      int place = 0;
      for (int group = 0; group < args.groups; ++group) {
        if (is_kept(group)) place += count_better(shared.keys, group * size, size, expert);
      }
      if (place >= args.top_k) return;
      ids[place] = expert;
      shared.chosen_scores[place] = shared.scores[expert];
    });
  }

  static TW_DEVICE void weigh_choices(const Args& args, const RouterShared& shared, float* weights) {
    share_out(args.top_k, [&](int place) {
      float total = 0;
      for (int other = 0; other < args.top_k && args.renormalize; ++other) total += shared.chosen_scores[other];
      weights[place] = shared.chosen_scores[place] / (total == 0 ? 1.0F : total) * args.scale;
    });
  }
};

}  // namespace tw
