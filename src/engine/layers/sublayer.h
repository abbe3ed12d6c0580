#pragma once

#include "engine/layers/layout_converter.h"
#include "engine/run/step.h"

namespace tilewright {

// Either half of a decoder layer: its attention, or its MLP or MoE. The constructor declares its needs in
// the builder, and calling it only launches. `module` is its prefix in the checkpoint.
class Sublayer {
 public:
  virtual ~Sublayer() = default;
  // Which rows it takes.
  virtual Layout layout() const = 0;
  // Replaces x, which is those rows and not empty. Where several ranks hold them, each leaves a partial sum.
  virtual void operator()(const Step& step, const Tensor& x) const = 0;
};

}  // namespace tilewright
