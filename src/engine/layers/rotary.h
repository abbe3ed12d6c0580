#pragma once

#include <cstdint>

#include "engine/run/model_builder.h"
#include "support/json/value.h"

namespace tilewright {

struct RopeSpec {
  const Tensor* table = nullptr;  // cos and sin; null without RoPE
  bool interleaved = false;       // GPT-J style pairs of neighbours, or else NeoX-style halves
};

// The table that `rope` takes, for the engine's context and no further, with the scaling that `config` (config.json,
// in the old or the new spelling) asks for.
const Tensor& rotary_table(ModelBuilder& builder, const JsonValue& config, int64_t rotary_dim);

// The context that YaRN stretches the trained one to, or zero for another kind of scaling.
int64_t yarn_context(const JsonValue& config);

// What DeepSeek's YaRN multiplies the attention scores by.
double yarn_score_gain(const JsonValue& config);

// Refuses a kind of scaling that also changes the length of a head.
void require_unscaled_rope(const JsonValue& config);

}  // namespace tilewright
