#include <cmath>
#include <limits>

#include "ops/moe/operands.h"
#include "ops/moe/simd/steps.h"

namespace tilewright::moe::simd {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Choice {
  float logit;
  int expert;

  bool beats(const Choice& other) const {
    return logit > other.logit || (logit == other.logit && expert < other.expert);
  }
};

// NaN counts as -inf, so that every token gets experts that exist.
float ordered(float logit) { return std::isnan(logit) ? -kInfinity : logit; }

// The equality covers infinite logits, whose difference is NaN.
float relative_weight(float logit, float highest) { return logit == highest ? 1 : std::exp(logit - highest); }

Choice best_after(const Choice& previous, const float* logits, int experts) {
  Choice best{-kInfinity, experts};
  for (int expert = 0; expert < experts; ++expert) {
    const Choice each{ordered(logits[expert]), expert};
    if (each.beats(best) && previous.beats(each)) best = each;
  }
  return best;
}

double softmax_total(const float* logits, int experts, float highest) {
  double total = 0;
  for (int expert = 0; expert < experts; ++expert) total += relative_weight(ordered(logits[expert]), highest);
  return total;
}

}  // namespace

int64_t local_expert_of(const Shape& shape, const Call& call, int64_t pair) {
  const auto* id = reinterpret_cast<const int32_t*>(call[kExpertIds].address(pair / shape.top_k, pair % shape.top_k));
  return int64_t{*id} - shape.first_expert;
}

void route(const Shape& shape, const Call& call, int64_t token) {
  const auto* logits = reinterpret_cast<const float*>(call[kLogits].address(token));
  auto* ids = reinterpret_cast<int32_t*>(call[kExpertIds].address(token));
  auto* weights = reinterpret_cast<float*>(call[kExpertWeights].address(token));
  const bool sigmoid = shape.router == Router::sigmoid;
  Choice choice{kInfinity, -1};
  float highest = 0;
  double total = 0;
  for (int place = 0; place < shape.top_k; ++place) {
    choice = best_after(choice, logits, shape.experts);
    if (place == 0) highest = choice.logit;
    ids[place] = choice.expert;
    weights[place] = sigmoid ? 1 / (1 + std::exp(-choice.logit)) : relative_weight(choice.logit, highest);
    total += weights[place];
  }
  if (!shape.renormalize) total = sigmoid ? 1 : softmax_total(logits, shape.experts, highest);
  for (int place = 0; place < shape.top_k && total != 0; ++place) weights[place] /= total;
}

}  // namespace tilewright::moe::simd
