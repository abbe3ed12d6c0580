#pragma once

#include <cstdint>

#include "engine/run/blueprint.h"
#include "support/json/value.h"

namespace tilewright {

struct Rotation {
  const Tensor* table = nullptr;  // null if nothing rotates
  bool adjacent = false;          // whether a pair is two neighbours, or one value from each half
};

// The table that `rope` takes, for the engine's context and no further, with the scaling that `config` (config.json,
// in the old or the new spelling) asks for.
const Tensor& rotary_table(Blueprint& blueprint, const JsonValue& config, int64_t rotary_dim);

// The context that YaRN stretches the trained one to, or zero for another kind of scaling.
int64_t yarn_context(const JsonValue& config);

// What DeepSeek's YaRN multiplies the attention scores by.
double yarn_score_gain(const JsonValue& config);

// Refuses a kind of scaling that also changes the length of a head.
void require_pure_rotation(const JsonValue& config);

}  // namespace tilewright
