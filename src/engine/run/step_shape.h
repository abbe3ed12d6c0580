#pragma once

#include <cstdint>
#include <vector>

#include "engine/config/limits.h"
#include "engine/schedule/batch.h"

namespace tilewright {

// All that the host knows of a step when it launches its kernels. Steps of one shape can replay one graph.
struct StepShape {
  static StepShape of(const Batch& batch, const EngineLimits& limits);

  // Whether every sequence is decoding.
  bool only_decodes() const { return tokens == sequences && sampled == sequences && reads_cache; }

  auto operator<=>(const StepShape&) const = default;

  int64_t tokens = 0, sequences = 0, sampled = 0;
  int64_t table_width = 0;   // in pages
  bool reads_cache = false;  // whether any sequence has tokens from an earlier step
};

// The few shapes that decode steps are padded up to.
std::vector<StepShape> decode_shapes(const EngineLimits& limits);
// The least of them that holds such a step.
StepShape padded_decode_shape(int64_t sequences, int64_t table_width, const EngineLimits& limits);

}  // namespace tilewright
