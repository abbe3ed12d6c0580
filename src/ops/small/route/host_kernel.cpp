#include "ops/small/route/host_kernel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

#include "backends/cpu/parallel.h"

// A token has a few hundred logits, beside experts of millions of weights, so this is scalar.
namespace tilewright::cpu {
namespace {

// Fills `best` with the indices of the largest keys, in order, by insertion. The lowest index wins a tie.
template <class KeyOf>
void top_k(std::span<int> best, int count, const KeyOf& key_of) {
  const int last = static_cast<int>(best.size()) - 1;
  float threshold = 0;
  for (int i = 0; i < count; ++i) {
    const float key = key_of(i);
    if (i > last && key <= threshold) continue;
    int place = std::min(i, last);
    for (; place > 0 && key > key_of(best[place - 1]); --place) best[place] = best[place - 1];
    best[place] = i;
    if (i >= last) threshold = key_of(best[last]);
  }
}

// Softmax's is not yet divided by `denominator`. The equality covers infinite logits, whose difference is NaN.
float score(const tw::route::Args& args, float logit, float max_logit) {
  if (args.sigmoid) return 1 / (1 + std::exp(-logit));
  return logit == max_logit ? 1 : std::exp(logit - max_logit);
}

double denominator(const tw::route::Args& args, const float* logits, float max_logit) {
  if (args.sigmoid) return 1;
  double total = 0;
  for (int expert = 0; expert < args.experts; ++expert) total += score(args, args.ordered(logits[expert]), max_logit);
  return total;
}

// With a bias or groups. The experts outside the best groups get a key of -inf, which is below every other.
void choose_by_keys(const tw::route::Args& args, const float* logits, float max_logit, std::span<int> ids) {
  tw::route::Keys keys;
  const auto total = static_cast<float>(args.ranks_by_score() ? denominator(args, logits, max_logit) : 1);
  for (int expert = 0; expert < args.experts; ++expert) {
    const float logit = args.ordered(logits[expert]);
    keys.experts[expert] =
        args.ranks_by_score() ? args.key_of_score(expert, score(args, logit, max_logit) / total) : logit;
  }
  const int size = args.group_size();
  for (int group = 0; group < args.groups; ++group) keys.groups[group] = args.group_key(&keys.experts[group * size]);
  std::array<int, tw::route::kMaxGroups> ranking;
  top_k(std::span(ranking).first(args.groups), args.groups, [&](int group) { return keys.groups[group]; });
  for (int place = args.top_groups; place < args.groups; ++place) {
    std::fill_n(&keys.experts[ranking[place] * size], size, -std::numeric_limits<float>::infinity());
  }
  top_k(ids, args.experts, [&](int expert) { return keys.experts[expert]; });
}

void route_logits(const tw::route::Args& args, const float* logits, int64_t token) {
  const std::span ids(args.expert_ids.at<int32_t>(token), args.top_k);
  float* weights = args.expert_weights.at<float>(token);
  float max_logit = args.min_key;
  if (args.groups == 1 && !args.ranks_by_score()) {
    top_k(ids, args.experts,
          [logits, min_key = args.min_key](int expert) { return std::max(min_key, logits[expert]); });
    max_logit = args.ordered(logits[ids[0]]);
  } else {
    for (int expert = 0; expert < args.experts; ++expert) max_logit = std::max(max_logit, logits[expert]);
    choose_by_keys(args, logits, max_logit, ids);
  }
  double total = 0;
  for (int place = 0; place < args.top_k; ++place) {
    weights[place] = score(args, args.ordered(logits[ids[place]]), max_logit);
    total += weights[place];
  }
  if (!args.renormalize) total = denominator(args, logits, max_logit);
  if (total == 0) return;
  for (int place = 0; place < args.top_k; ++place) {
    weights[place] = static_cast<float>(weights[place] / total) * args.scale;
    if (args.expert_scales != nullptr) weights[place] *= args.expert_scales[ids[place]];
  }
}

}  // namespace

void route_token(const tw::route::Args& args, DType logits_type, int64_t token) {
  if (logits_type == DType::fp32) return route_logits(args, args.logits.at<float>(token), token);
  std::array<float, tw::route::kMaxPlainExperts> logits;
  const uint16_t* halves = args.logits.at<uint16_t>(token);
  for (int expert = 0; expert < args.experts; ++expert) {
    logits[expert] = static_cast<float>(load_value(logits_type, halves + expert));
  }
  route_logits(args, logits.data(), token);
}

void route(const tw::route::Args& args, DType logits_type, int threads) {
  constexpr int64_t kWorkPerLogit = 200;
  parallel_for(threads, args.tokens, kWorkPerLogit * args.tokens * args.experts, [&](int64_t begin, int64_t end) {
    for (int64_t token = begin; token < end; ++token) route_token(args, logits_type, token);
  });
}

}  // namespace tilewright::cpu
