#pragma once

#include <cstdint>

#include "engine/blueprint.h"
#include "engine/json_value.h"

namespace tilewright {

// The table that `rope` takes, for the engine's context and no further, with the scaling that `config` (config.json,
// in the old or the new spelling) asks for.
const Tensor& rotary_table(Blueprint& blueprint, const JsonValue& config, int64_t rotary_dim);

}  // namespace tilewright
