#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/run/model_builder.h"

namespace tilewright {

// <module>.weight, which is FP8 if the model's projections are.
WeightSource projection(const ModelBuilder& builder, const std::string& module, int64_t outputs, int64_t inputs);

// The settings of a `gemm` or `moe` problem that give its types. `block` is zero unless the weights are FP8.
Problem::Settings gemm_types(DType dtype, int64_t block, DType out_dtype);

struct LinearOptions {
  int64_t max_rows = 0;
  std::optional<DType> out_dtype;  // by default, the model's
  bool bias = false;               // beside each <module>.weight is a <module>.bias
};

// out = x * transpose(weight), for one or more weights that share an input. Their outputs lie side by side, and where
// the weights are copied to the device they are stacked, so that one launch does them all.
class Linear {
 public:
  Linear(ModelBuilder& builder, std::vector<WeightSource> parts, const LinearOptions& options);

  void operator()(const Queue& queue, const Tensor& x, const Tensor& out) const;

 private:
  struct Gemm {
    const Operation* gemm;
    Matrices weight;
  };

  void add_quantizer(ModelBuilder& builder, int64_t rows, int64_t inputs, int64_t block);
  void add_bias(ModelBuilder& builder, const std::vector<WeightSource>& parts, int64_t rows);

  std::vector<Gemm> gemms_;
  const Operation* quantize_ = nullptr;
  Matrices quantized_;  // x, for FP8 weights
  const Operation* add_bias_ = nullptr;
  const Tensor* bias_ = nullptr;
};

}  // namespace tilewright
