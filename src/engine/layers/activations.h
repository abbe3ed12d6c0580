#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/run/model_builder.h"

// An FP8 GEMM takes its input as FP8, which the op before it writes in its epilogue wherever it can.
namespace tilewright {

// Rows in the model's type, or else in FP8 with a scale for each block, for each token, or one that is given.
struct ActivationFormat {
  bool is_fp8() const { return granularity != tw::Granularity::none; }

  tw::Granularity granularity = tw::Granularity::none;  // group, row or tensor
  int64_t block = 0;                                    // zero unless it is the first
  bool pow2 = false;
  const Tensor* given_scale = nullptr;
};

// [rows, width], on their way from one op to the next.
struct Activations {
  Activations(const Tensor& values, const std::optional<Tensor>& scales = {}, const Tensor* given_scale = nullptr)
      : values(values), scales(scales), given_scale(given_scale) {}

  bool is_fp8() const { return scales || given_scale != nullptr; }
  Activations rows(int64_t first, int64_t count) const;

  Tensor values;
  // FP8 values have one of these.
  std::optional<Tensor> scales;
  const Tensor* given_scale;
};

// The settings that make an op write them. Only `rmsnorm` and `quantize` write FP8 other than in blocks.
Problem::Settings output_settings(const ActivationFormat& format);

class ActivationBuffer {
 public:
  ActivationBuffer(ModelBuilder& builder, const std::string& name, int64_t max_rows, int64_t width,
                   const ActivationFormat& format);

  // With a row for each of x's.
  Activations rows_for(const Tensor& x) const;

 private:
  const Tensor& values_;
  const Tensor* scales_ = nullptr;
  const Tensor* given_scale_;
};

// Quantises in a launch of its own.
class Quantizer {
 public:
  Quantizer(ModelBuilder& builder, DType from, int64_t max_rows, int64_t width, const ActivationFormat& format);

  void operator()(const Queue& queue, const Tensor& x, const Activations& out) const;

 private:
  const Operation& quantize_;
};

}  // namespace tilewright
