#pragma once

#include <cstdint>
#include <string>

#include "engine/layers/linear.h"
#include "engine/layers/sublayer.h"
#include "support/json/value.h"

namespace tilewright {

struct MlpShape {
  int64_t hidden, inter;
  JsonValue hidden_act;  // that key of config.json
  bool bias = false;
};

// x = down(act(gate(x)) * up(x)). The ranks of `group` shard its width: gate and up are column-parallel, and down is
// row-parallel. If that is one rank, all ranks partition the rows.
class GatedMlp final : public Sublayer {
 public:
  GatedMlp(ModelBuilder& builder, const std::string& module, const MlpShape& shape, const RankGroup& group);

  Layout layout() const override { return layout_; }
  void operator()(const Step& step, const Tensor& x) const override { apply(step.queue, x, x); }
  void apply(const Queue& queue, const Tensor& x, const Tensor& out) const;

 private:
  Layout layout_;
  Range width_;
  Linear gate_up_proj_;
  const Operation& act_and_mul_;
  Linear down_proj_;
  const Tensor& gate_up_;
};

}  // namespace tilewright
