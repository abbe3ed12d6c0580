#include "engine/layers/linear.h"

#include <algorithm>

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

WeightSource projection(const Blueprint& blueprint, const std::string& module, int64_t outputs, int64_t inputs) {
  return blueprint.precision().applied_to(WeightSource::whole(module + ".weight", {outputs, inputs}), module);
}

std::string format_keys(DType dtype, int64_t block, DType out_dtype) {
  const std::string operands = block == 0 ? fmt::format("dtype={}", name_of(dtype)) : fmt::format("block={}", block);
  const DType usual = block == 0 ? dtype : DType::bf16;
  return out_dtype == usual ? operands : fmt::format("{},out_dtype={}", operands, name_of(out_dtype));
}

Linear::Linear(Blueprint& blueprint, std::vector<WeightSource> parts, const LinearOptions& options) {
  std::ranges::transform(parts, parts.begin(), as_held);
  const int64_t inputs = parts.front().columns.count;
  const int64_t fp8_block = fp8_block_for(parts);
  if (fp8_block != 0) add_quantizer(blueprint, options.max_rows, inputs, fp8_block);
  for (const Stack& stack : stacks_of(parts, fp8_block, blueprint.maps_weights())) {
    const int64_t block = stack.front().fp8 ? fp8_block : 0;
    const Matrices weight = blueprint.matrix(stack, block);
    const std::string line =
        fmt::format("gemm:m={},n={},k={},align={},{}", options.max_rows, weight.values->shape[0], inputs,
                    blueprint.weight_alignment(),
                    format_keys(blueprint.dtype(), block, options.out_dtype.value_or(blueprint.dtype())));
    products_.push_back({&blueprint.operation(line), weight});
  }
  if (options.bias) add_bias(blueprint, parts, options.max_rows);
}

void Linear::add_quantizer(Blueprint& blueprint, int64_t rows, int64_t inputs, int64_t block) {
  quantize_ = &blueprint.operation(
      fmt::format("quantize:m={},k={},dtype={},block={}", rows, inputs, name_of(blueprint.dtype()), block));
  quantized_ = {&blueprint.scratch("codes", Blueprint::kFp8, {rows, inputs}),
                &blueprint.scratch("scales", DType::fp32, {rows, ceil_div(inputs, block)})};
}

void Linear::add_bias(Blueprint& blueprint, const std::vector<WeightSource>& parts, int64_t rows) {
  std::vector<WeightSource> biases;
  for (const WeightSource& part : parts) {
    const std::string module = part.name.substr(0, part.name.rfind('.'));
    biases.push_back(WeightSource::whole(module + ".bias", {part.stored_rows()}).with_rows(part.rows));
  }
  bias_ = &blueprint.vector(biases, blueprint.dtype());
  add_bias_ = &blueprint.operation(
      fmt::format("scale_add:tokens={},hidden={},dtype={}", rows, bias_->shape[0], name_of(blueprint.dtype())));
}

void Linear::operator()(const Queue& queue, const Tensor& x, const Tensor& out) const {
  Tensor codes, scales;
  if (quantize_ != nullptr) {
    codes = rows_for(*quantized_.values, x);
    scales = rows_for(*quantized_.scales, x);
    quantize_->launch(queue, {{quantize::kX, x}, {quantize::kCodes, codes}, {quantize::kScales, scales}});
  }
  int64_t column = 0;
  for (const auto& [operation, weight] : products_) {
    const int64_t columns = weight.values->shape[0];
    const bool scaled = weight.scales != nullptr;
    operation->launch(queue, {{gemm::kA, scaled ? codes : x},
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
