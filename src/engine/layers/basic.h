#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/blueprint.h"
#include "engine/json_value.h"
#include "engine/layers/linear.h"
#include "engine/step.h"

// The small layers that families share. A layer's constructor declares its needs, and calling it only launches.
// `module` is the layer's prefix in the checkpoint, and `x` is [the step's tokens, hidden].
namespace tilewright {

class Embedding {
 public:
  Embedding(Blueprint& blueprint, const std::string& module, int64_t vocabulary, int64_t hidden);

  // The step's x, which the other layers then replace in turn.
  Tensor operator()(const Step& step) const;

 private:
  const Operation& gather_;
  const Tensor& table_;
  const Tensor& x_;
  const Tensor& residual_;
};

// Adds x to the residual stream, and replaces it with the normalised sum.
class ResidualNorm {
 public:
  ResidualNorm(Blueprint& blueprint, const std::string& module, int64_t hidden, float epsilon);

  void operator()(const Step& step, const Tensor& x) const;

 private:
  const Operation& norm_;
  const Tensor& weight_;
  const Tensor& residual_;
  float epsilon_;
};

// x = down(act(gate(x)) * up(x))
class GatedMlp {
 public:
  // `hidden_act` is that key of config.json.
  GatedMlp(Blueprint& blueprint, const std::string& module, int64_t hidden, int64_t inter, const JsonValue& hidden_act);

  void operator()(const Step& step, const Tensor& x) const;

 private:
  Linear gate_and_up_;
  const Operation& activation_;
  Linear down_;
  const Tensor& gates_and_ups_;
};

class LogitsHead {
 public:
  LogitsHead(Blueprint& blueprint, const std::string& module, int64_t vocabulary, int64_t hidden);

  // fp32 [step.sampled(), vocabulary]. The other rows of x cost nothing.
  Tensor operator()(const Step& step, const Tensor& x) const;

 private:
  const Operation& gather_;
  Linear projection_;
  const Tensor& gathered_;
  const Tensor& logits_;
};

class Sampler {
 public:
  Sampler(Blueprint& blueprint, int64_t vocabulary);

  // Waits for the step, and brings back a token for each row of `logits`.
  std::vector<SampledToken> operator()(const Step& step, const Tensor& logits) const;

 private:
  const Operation& sample_;
  const Tensor& results_;  // the tokens, then their log-probabilities, so that one copy fetches both
};

}  // namespace tilewright
