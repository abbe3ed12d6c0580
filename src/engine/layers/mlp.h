#pragma once

#include <cstdint>
#include <string>

#include "engine/layers/layer.h"
#include "engine/layers/linear.h"
#include "support/json/value.h"

namespace tilewright {

struct MlpShape {
  int64_t hidden, inter;
  JsonValue hidden_act;  // that key of config.json
  bool bias = false;
};

// x = down(act(gate(x)) * up(x)). The ranks of `group` split its width; if that is one rank, they divide the rows.
class GatedMlp final : public Layer {
 public:
  GatedMlp(Blueprint& blueprint, const std::string& module, const MlpShape& shape, const RankGroup& group);

  Layout layout() const override { return layout_; }
  void operator()(const Step& step, const Tensor& x) const override { apply(step.queue, x, x); }
  void apply(const Queue& queue, const Tensor& x, const Tensor& out) const;

 private:
  Layout layout_;
  Range width_;
  Linear gate_and_up_;
  const Operation& activation_;
  Linear down_;
  const Tensor& gates_and_ups_;
};

}  // namespace tilewright
