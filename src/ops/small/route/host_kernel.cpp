#include "ops/small/route/host_kernel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "backends/cpu/parallel.h"

// A token has a few hundred logits, beside experts of millions of weights, so this is scalar.
namespace tilewright::cpu {
namespace {

using tw::ordered_key;
using PerExpert = std::array<float, tw::kMaxRoutedExperts>;

// Brings the `count` best of `ids` to the front, in order.
void sort_best(std::span<int> ids, int count, const float* keys) {
  std::ranges::partial_sort(ids, ids.begin() + count,
                            [&](int a, int b) { return keys[a] > keys[b] || (keys[a] == keys[b] && a < b); });
}

void score_experts(const tw::RouterArgs& args, const float* logits, PerExpert& scores, PerExpert& keys) {
  float highest = tw::kLowestKey;
  for (int expert = 0; expert < args.experts; ++expert) highest = std::max(highest, ordered_key(logits[expert]));
  double total = 0;
  for (int expert = 0; expert < args.experts; ++expert) {
    const float logit = ordered_key(logits[expert]);
    // The equality covers infinite logits, whose difference is NaN.
    scores[expert] = args.sigmoid ? 1 / (1 + std::exp(-logit)) : logit == highest ? 1 : std::exp(logit - highest);
    total += scores[expert];
  }
  for (int expert = 0; expert < args.experts; ++expert) {
    if (!args.sigmoid) scores[expert] /= static_cast<float>(total);
    keys[expert] = ordered_key(args.key_of(expert, ordered_key(logits[expert]), scores[expert]));
  }
}

// Lists the experts of the groups that are kept.
std::span<int> list_candidates(const tw::RouterArgs& args, const PerExpert& keys, std::span<int> ids) {
  const size_t size = args.group_size();
  std::array<float, tw::kMaxRoutedGroups> group_keys;
  std::array<int, tw::kMaxRoutedGroups> groups;
  for (int group = 0; group < args.groups; ++group) {
    group_keys[group] = args.group_key(&keys[group * size]);
    groups[group] = group;
  }
  sort_best(std::span(groups).first(args.groups), args.top_groups, group_keys.data());
  for (int place = 0; place < args.top_groups; ++place) {
    const std::span<int> members = ids.subspan(place * size, size);
    std::iota(members.begin(), members.end(), groups[place] * args.group_size());
  }
  return ids.first(args.top_groups * size);
}

void route_token(const tw::RouterArgs& args, int64_t token) {
  PerExpert scores, keys;
  std::array<int, tw::kMaxRoutedExperts> ids;
  score_experts(args, args.logits.at<float>(token), scores, keys);
  sort_best(list_candidates(args, keys, ids), args.top_k, keys.data());
  float total = 0;
  for (int place = 0; place < args.top_k && args.renormalize; ++place) total += scores[ids[place]];
  for (int place = 0; place < args.top_k; ++place) {
    args.expert_ids.at<int32_t>(token)[place] = ids[place];
    args.expert_weights.at<float>(token)[place] = scores[ids[place]] / (total == 0 ? 1 : total) * args.scale;
  }
}

}  // namespace

void route(const tw::RouterArgs& args, int threads) {
  constexpr int64_t kWorkPerLogit = 200;
  parallel_for(threads, args.tokens, kWorkPerLogit * args.tokens * args.experts, [&](int64_t begin, int64_t end) {
    for (int64_t token = begin; token < end; ++token) route_token(args, token);
  });
}

}  // namespace tilewright::cpu
