#pragma once

#include <cstdint>
#include <string>

#include "engine/blueprint.h"
#include "engine/layers/linear.h"
#include "engine/step.h"

// The small layers that families share. They are built and called like those of layer.h.
namespace tilewright {

class Embedding {
 public:
  Embedding(Blueprint& blueprint, const std::string& module, int64_t vocabulary, int64_t hidden);

  // The step's x, which the other layers then replace in turn.
  Tensor operator()(const Step& step) const;
  const Tensor& x() const { return x_; }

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

// <module>.weight, as a norm takes it.
const Tensor& norm_weight(Blueprint& blueprint, const std::string& module, int64_t size);

// Normalises [tokens, size] in place, or with `heads`, [tokens, heads, size].
class RmsNorm {
 public:
  RmsNorm(Blueprint& blueprint, const Tensor& weight, float epsilon, int64_t heads = 0);

  void operator()(const Queue& queue, const Tensor& x) const;

 private:
  const Operation& norm_;
  const Tensor& weight_;
  float epsilon_;
};

// The ranks split the vocabulary, and each takes the sampled rows of every attention group.
class LogitsHead {
 public:
  LogitsHead(Blueprint& blueprint, const std::string& module, int64_t vocabulary, int64_t hidden);

  // fp32 [step.sampled(), vocabulary]. The other rows of x cost nothing.
  Tensor operator()(const Step& step, const Tensor& x) const;
  // Those of all `rows`, which are at most the limits' logit_rows, in the same memory.
  Tensor operator()(const Queue& queue, const Tensor& rows) const;

 private:
  const Operation& gather_;
  Linear projection_;
  const Tensor& gathered_;
  const Tensor& logits_;
};

}  // namespace tilewright
