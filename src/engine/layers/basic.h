#pragma once

#include <cstdint>
#include <string>

#include "engine/run/blueprint.h"
#include "engine/run/step.h"

// The small layers that families share. They are built and called like those of layer.h.
namespace tilewright {

// `embedding`, for a step's rows.
const Operation& gather_rows(Blueprint& blueprint, int64_t hidden);

class Embedding {
 public:
  Embedding(Blueprint& blueprint, const std::string& module, int64_t vocabulary, int64_t hidden);

  // Begins the step's x, which the other layers then replace in turn, and its residual stream.
  void operator()(const Step& step, const Tensor& x) const;

 private:
  const Operation& gather_;
  const Tensor& table_;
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

}  // namespace tilewright
