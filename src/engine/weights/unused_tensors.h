#pragma once

#include "engine/run/blueprint.h"
#include "engine/weights/checkpoint.h"

namespace tilewright {

// Throws `unsupported` for a tensor that the model has no use for, unless it is known to change no result. `blueprint`
// is that of the first rank, which has a part of every layer, and the biases.
void refuse_unused_tensors(const Checkpoint& checkpoint, const Blueprint& blueprint);

}  // namespace tilewright
