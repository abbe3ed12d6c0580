#pragma once

#include "templates/small/args.h"

// What the host and the MoE router agree on. The `route` op and `moe` both run it.
namespace tw::route {

// Of the `route` op. The plain router, which `moe` runs, stores no keys and takes more.
constexpr int kMaxExperts = 1024;
constexpr int kMaxPlainExperts = 4096;
constexpr int kMaxChoices = 64;
constexpr int kMaxGroups = 64;

constexpr float kLowestFloat = -0x1.fffffep127F;

struct Args {
  View logits, expert_ids, expert_weights;
  const float* bias;
  int tokens, experts, top_k;
  int groups = 1, top_groups = 1;
  bool sigmoid, top_two, renormalize;
  float scale = 1;
  float min_key = kLowestFloat;  // what NaN counts as, so that the order is total. Only the plain router takes -inf.
  const float* expert_scales;    // only in the `route` op

  constexpr float ordered(float key) const { return key > min_key ? key : min_key; }
  constexpr int group_size() const { return experts / groups; }
  // Logits keep an order that saturated scores lose, so they are the keys wherever they can be.
  constexpr bool ranks_by_score() const { return bias != nullptr || top_two; }
  constexpr float key_of_score(int expert, float score) const {
    return ordered(bias == nullptr ? score : score + bias[expert]);
  }

  // The members are read from `start` on, and then from the first.
  constexpr float group_key(const float* member_keys, int start = 0) const {
    float best = min_key;
    float second = min_key;
    // A lone group is kept whatever its key.
    for (int i = 0; i < group_size() && groups > 1; ++i) {
      const float key = member_keys[start + i < group_size() ? start + i : start + i - group_size()];
      if (key > second) second = key > best ? best : key;
      if (key > best) best = key;
    }
    return top_two ? ordered(best + second) : best;
  }
};

// Of one token, unless the router is plain. On a GPU this is the shared memory.
struct Keys {
  float experts[kMaxExperts];
  float groups[kMaxGroups];
};

}  // namespace tw::route
