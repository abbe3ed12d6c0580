#pragma once

#include "engine/layers/activation.h"
#include "engine/run/step.h"

namespace tilewright {

// Either half of a decoder's block: its attention, or its MLP or experts. A layer's constructor declares its needs in
// the blueprint, and calling it only launches. `module` is a layer's prefix in the checkpoint.
class Layer {
 public:
  virtual ~Layer() = default;
  // Which rows it takes.
  virtual Layout layout() const = 0;
  // Replaces x, which is those rows and not empty. Where several ranks hold them, each leaves its term of the result.
  virtual void operator()(const Step& step, const Tensor& x) const = 0;
};

}  // namespace tilewright
