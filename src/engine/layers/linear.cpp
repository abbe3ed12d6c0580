#include "engine/layers/linear.h"

#include <algorithm>

#include "engine/layers/basic.h"
#include "engine/layers/views.h"
#include "ops/gemm/operands.h"
#include "ops/small/quantize/operands.h"
#include "ops/small/scale_add/operands.h"

namespace tilewright {
namespace {

using Stack = std::vector<WeightSource>;

std::vector<Stack> stacks_of(const std::vector<WeightSource>& parts, int64_t block, bool are_mapped) {
  // An FP8 matrix can follow only whole blocks.
  const auto can_follow = [&](const WeightSource& part, const WeightSource& earlier) {
    return !are_mapped && part.fp8 == earlier.fp8 && (!part.fp8 || earlier.rows.count % block == 0);
  };
  std::vector<Stack> stacks;
  for (const WeightSource& part : parts) {
    if (stacks.empty() || !can_follow(part, stacks.back().back())) stacks.emplace_back();
    stacks.back().push_back(part);
  }
  return stacks;
}

}  // namespace

WeightSource projection(const ModelBuilder& builder, const std::string& module, int64_t outputs, int64_t inputs) {
  return builder.precision().applied_to(WeightSource::whole(module + ".weight", {outputs, inputs}), module);
}

Problem::Settings gemm_types(DType dtype, int64_t block, DType out_dtype) {
  Problem::Settings settings{block == 0 ? Problem::Setting("dtype", dtype) : Problem::Setting("block", block)};
  // The default is left out, so that the problem is the one that a user would tune.
  if (out_dtype != (block == 0 ? dtype : DType::bf16)) settings.emplace_back("out_dtype", out_dtype);
  return settings;
}

Linear::Linear(ModelBuilder& builder, std::vector<WeightSource> parts, const LinearOptions& options) {
  std::ranges::transform(parts, parts.begin(), upcast_if_unaligned);
  const int64_t inputs = parts.front().columns.count;
  const int64_t fp8_block = fp8_block_for(parts);
  if (fp8_block != 0) add_quantizer(builder, options.max_rows, inputs, fp8_block);
  for (const Stack& stack : stacks_of(parts, fp8_block, builder.maps_weights())) {
    const int64_t block = stack.front().fp8 ? fp8_block : 0;
    const Matrices weight = builder.matrix(stack, block);
    const Operation& operation = builder.operation(
        "gemm",
        {{"m", options.max_rows}, {"n", weight.values->shape[0]}, {"k", inputs}, {"align", builder.weight_alignment()}},
        gemm_types(builder.dtype(), block, options.out_dtype.value_or(builder.dtype())));
    gemms_.push_back({&operation, weight});
  }
  if (options.bias) add_bias(builder, parts, options.max_rows);
}

void Linear::add_quantizer(ModelBuilder& builder, int64_t rows, int64_t inputs, int64_t block) {
  quantize_ =
      &builder.operation("quantize", {{"m", rows}, {"k", inputs}, {"dtype", builder.dtype()}, {"block", block}});
  quantized_ = {&builder.scratch("quantised input", ModelBuilder::kFp8, {rows, inputs}),
                &builder.scratch("scales", DType::fp32, {rows, ceil_div(inputs, block)})};
}

void Linear::add_bias(ModelBuilder& builder, const std::vector<WeightSource>& parts, int64_t rows) {
  std::vector<WeightSource> biases;
  for (const WeightSource& part : parts) {
    const std::string module = part.name.substr(0, part.name.rfind('.'));
    biases.push_back(WeightSource::whole(module + ".bias", {part.stored_rows()}).with_rows(part.rows));
  }
  bias_ = &builder.vector(biases, builder.dtype());
  add_bias_ = &scale_add_op(builder, rows, bias_->shape[0]);
}

void Linear::operator()(const Queue& queue, const Tensor& x, const Tensor& out) const {
  Tensor x_fp8, scales;
  if (quantize_ != nullptr) {
    x_fp8 = rows_for(*quantized_.values, x);
    scales = rows_for(*quantized_.scales, x);
    quantize_->launch(queue, {{quantize::kX, x}, {quantize::kCodes, x_fp8}, {quantize::kScales, scales}});
  }
  int64_t column = 0;
  for (const auto& [operation, weight] : gemms_) {
    const int64_t columns = weight.values->shape[0];
    const bool scaled = weight.scales != nullptr;
    operation->launch(queue, {{gemm::kA, scaled ? x_fp8 : x},
                              {gemm::kAScales, scaled ? &scales : nullptr},
                              {gemm::kB, weight.values},
                              {gemm::kBScales, weight.scales},
                              {gemm::kOut, out.slice(1, column, columns)}});
    column += columns;
  }
  if (add_bias_ == nullptr) return;
  add_bias_->launch(queue,
                    {{scale_add::kX, out}, {scale_add::kY, repeated(*bias_, 0, out.shape[0])}, {scale_add::kOut, out}});
}

}  // namespace tilewright
