#pragma once

#include "engine/layers/activations.h"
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
  // The format in which it takes them from the norm. It must be 16 bits unless they are its attention group's rows.
  virtual ActivationFormat input_format() const = 0;
  // x is those rows and not empty; in 16 bits, it is `out`. Where several ranks hold them, each leaves a partial sum.
  virtual void operator()(const Step& step, const Activations& x, const Tensor& out) const = 0;
};

}  // namespace tilewright
