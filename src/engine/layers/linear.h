#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/layers/activations.h"
#include "engine/run/model_builder.h"

namespace tilewright {

// <module>.weight, in the formats that the model has for it.
WeightSource projection(const ModelBuilder& builder, const std::string& module, int64_t outputs, int64_t inputs,
                        ModuleKind kind = ModuleKind::projection);

// The settings of a `gemm` or `moe` problem that give the types of its weights and bias, and of a 16- or 32-bit out.
Problem::Settings gemm_types(DType dtype, const DeviceFormat& format, bool bias, DType out_dtype);

// What the op before a GEMM can write, should the GEMM want FP8.
enum class Producer { no_fp8, block_fp8, any_fp8 };

struct LinearOptions {
  int64_t max_rows = 0;
  std::optional<DType> out_dtype;  // by default, the model's
  bool bias = false;               // beside each <module>.weight is a <module>.bias
  Producer producer = Producer::no_fp8;
  std::string_view act;     // with this, the two parts are a gate and an up, and out = act(gate) * up
  ActivationFormat output;  // block FP8, if the op after it would take that
  Launched launched = Launched::in_every_step;
};

// out = x * transpose(weight) + bias, for one or more weights that share an input. Their outputs lie side by side, and
// unless the weights are mapped or differ in format they are stacked, so that one launch does them all. Parts
// that follow one another in a stored matrix are always one.
class Linear {
 public:
  // The input of a GEMM with this weight, if that is block FP8.
  static ActivationFormat block_input_of(const WeightSource& weight);

  Linear(ModelBuilder& builder, std::vector<WeightSource> parts, const LinearOptions& options);

  // The format in which x must come.
  ActivationFormat input_format() const { return quantize_ ? ActivationFormat{} : input_; }
  // That of the options, unless the weights have other blocks.
  const ActivationFormat& output_format() const { return output_; }
  // Of out. A part begins at a whole block or panel, so there may be gaps.
  int64_t width() const { return columns_.back().end(); }
  Range columns_of(size_t part) const { return columns_[part]; }
  Tensor part_of(const Tensor& out, size_t part) const {
    return out.slice(1, columns_[part].first, columns_[part].count);
  }

  void operator()(const Queue& queue, const Activations& x, const Activations& out) const;

 private:
  struct Weights {
    Matrices matrix;
    const Tensor* bias = nullptr;
  };
  struct Gemm {
    const Operation* operation;
    Range columns;
    Weights b, up;
    const Tensor* global_scale;  // of NVFP4 inputs, which the GEMM quantises itself
  };

  static Weights declare_weights(ModelBuilder& builder, const std::vector<WeightSource>& stack, bool bias);
  // With `act`, the stack is a gate and an up.
  void add_gemm(ModelBuilder& builder, const LinearOptions& options, Range columns,
                const std::vector<WeightSource>& stack);

  ActivationFormat input_, output_;
  std::vector<Range> columns_;  // of each part
  std::vector<Gemm> gemms_;
  std::optional<Quantizer> quantize_;
  std::optional<ActivationBuffer> quantized_;
};

}  // namespace tilewright
