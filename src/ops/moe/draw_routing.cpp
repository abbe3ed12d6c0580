#include "ops/moe/draw_routing.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "ops/moe/operands.h"

namespace tilewright::moe {
namespace {

// In the order in which a token ranks experts.
enum class Standing { owed, free, idle };

// Each local expert that is to be used is owed a place by one token.
std::vector<Standing> standings_for(int64_t token, const Shape& shape, const std::vector<int64_t>& local_order) {
  std::vector<Standing> standings(shape.experts, Standing::free);
  const int64_t used = shape.active_experts();
  for (int64_t i = 0; i < shape.local_experts; ++i) {
    Standing& standing = standings[shape.first_expert + local_order[i]];
    if (i % shape.tokens == token) standing = Standing::owed;
    if (i >= used) standing = Standing::idle;
  }
  return standings;
}

// All experts, best first.
std::vector<int64_t> draw_ranking(const std::vector<Standing>& standings, int top_k, Random& random) {
  std::vector<int64_t> ranking = random.permutation(std::ssize(standings));
  std::ranges::stable_sort(ranking, {}, [&](int64_t expert) { return standings[expert]; });
  // Otherwise a token's best expert would mostly be a local one.
  std::rotate(ranking.begin(), ranking.begin() + random.below(top_k), ranking.begin() + top_k);
  return ranking;
}

}  // namespace

void draw_routing(const Shape& shape, TestCase& inputs, Random& random) {
  const std::vector<int64_t> local_order = random.permutation(shape.local_experts);
  std::vector<double> logits(shape.experts);
  for (int64_t token = 0; token < shape.tokens; ++token) {
    const std::vector<Standing> standings = standings_for(token, shape, local_order);
    const std::vector<int64_t> ranking = draw_ranking(standings, shape.top_k, random);
    if (shape.router != Router::given) {
      std::ranges::generate(logits, [&] { return random.normal(); });
      std::ranges::sort(logits, std::greater{});
      for (int place = 0; place < shape.experts; ++place) inputs[kLogits].set(logits[place], token, ranking[place]);
      continue;
    }
    for (int place = 0; place < shape.top_k; ++place) {
      // Engines pad with -1.
      const bool padding = standings[ranking[place]] != Standing::owed && random.below(16) == 0;
      inputs[kExpertIds].set(padding ? -1 : static_cast<double>(ranking[place]), token, place);
      inputs[kExpertWeights].set(random.uniform(0.1, 1), token, place);
    }
  }
}

}  // namespace tilewright::moe
