#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/layers/activations.h"
#include "engine/run/model_builder.h"
#include "engine/run/step.h"

// The small layers that families share. They are built and called like those of sublayer.h.
namespace tilewright {

// `scale_add` in the model's type. Without `more`, it is out = x + y.
const Operation& scale_add_op(ModelBuilder& builder, int64_t tokens, int64_t hidden,
                              const Problem::Settings& more = {});
// `embedding`, for a step's rows.
const Operation& gather_rows(ModelBuilder& builder, int64_t hidden);

class Embedding {
 public:
  Embedding(ModelBuilder& builder, const std::string& module, int64_t vocabulary, int64_t hidden);

  // Begins the step's x, which the other layers then replace in turn, and its residual stream.
  void operator()(const Step& step, const Tensor& x) const;

 private:
  const Operation& gather_;
  const Tensor& table_;
  const Tensor& residual_;
};

// <module>.weight, as a norm takes it.
const Tensor& norm_weight(ModelBuilder& builder, const std::string& module, int64_t size);

struct NormOptions {
  float epsilon = 0;
  bool residual = false;  // adds x to the residual stream, and normalises that sum
  ActivationFormat output;
};

class RmsNorm {
 public:
  RmsNorm(ModelBuilder& builder, const Tensor& weight, const NormOptions& options);

  // A 16-bit result replaces x, which is [tokens, size].
  Activations operator()(const Step& step, const Tensor& x) const;

 private:
  const Operation& norm_;
  const Tensor& weight_;
  float epsilon_;
  const Tensor* residual_ = nullptr;
  std::optional<ActivationBuffer> quantized_;
};

}  // namespace tilewright
