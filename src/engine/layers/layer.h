#pragma once

#include "engine/step.h"

namespace tilewright {

// Either half of a decoder's block: its attention, or its MLP or experts. A layer's constructor declares its needs in
// the blueprint, and calling it only launches. `module` is a layer's prefix in the checkpoint.
class Layer {
 public:
  virtual ~Layer() = default;
  // Replaces x, which is [tokens, hidden].
  virtual void operator()(const Step& step, const Tensor& x) const = 0;
};

}  // namespace tilewright
