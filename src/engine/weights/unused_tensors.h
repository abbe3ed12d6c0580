#pragma once

#include "engine/run/model_builder.h"
#include "engine/weights/checkpoint.h"

namespace tilewright {

// Throws `unsupported` for a tensor that the model has no use for, unless it is known to change no result. `builder`
// is that of the first rank, which has a shard of every layer, and the biases.
void refuse_unused_tensors(const Checkpoint& checkpoint, const ModelBuilder& builder);

}  // namespace tilewright
