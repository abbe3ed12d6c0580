#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/run/step_shape.h"

namespace tilewright {

// What every rank knows of a step: enough of each attention group's batch to join its collectives.
struct StepOutline {
  // A batch for each group; an idle one's is empty. With `pads`, a step in which all sequences decode gives every group
  // the same one of decode_shapes().
  static StepOutline of(std::span<const Batch* const> batches, const EngineLimits& limits, bool pads);

  bool is_uniform() const;

  std::vector<StepShape> shapes;
  // Prompts are scored in rounds. For each round, the rows of each group.
  std::vector<std::vector<int64_t>> scored_rows;
};

}  // namespace tilewright
