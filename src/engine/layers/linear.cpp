#include "engine/layers/linear.h"

#include "ops/gemm/operands.h"

namespace tilewright {

Linear::Linear(Blueprint& blueprint, int64_t inputs, const std::vector<Part>& parts)
    : Linear(blueprint, inputs, parts, blueprint.limits().step_tokens, blueprint.dtype()) {}

Linear::Linear(Blueprint& blueprint, int64_t inputs, const std::vector<Part>& parts, int64_t most_rows,
               DType out_dtype) {
  std::vector<std::vector<WeightSource>> stacks;
  for (const Part& part : parts) {
    if (stacks.empty() || blueprint.maps_weights()) stacks.emplace_back();
    stacks.back().push_back({part.module + ".weight", {part.outputs, inputs}});
  }
  const std::string out_key = out_dtype == blueprint.dtype() ? "" : fmt::format(",out_dtype={}", name_of(out_dtype));
  for (const auto& stack : stacks) {
    const Tensor& weight = blueprint.weight(stack);
    const std::string line = fmt::format("gemm:m={},n={},k={},dtype={},align={}{}", most_rows, weight.shape[0], inputs,
                                         name_of(blueprint.dtype()), blueprint.weight_alignment(), out_key);
    products_.push_back({&blueprint.operation(line), &weight});
  }
}

void Linear::operator()(const Queue& queue, const Tensor& x, const Tensor& out) const {
  int64_t column = 0;
  for (const auto& [operation, weight] : products_) {
    const int64_t columns = weight->shape[0];
    operation->launch(queue, {{gemm::kA, x}, {gemm::kB, *weight}, {gemm::kOut, out.slice(1, column, columns)}});
    column += columns;
  }
}

}  // namespace tilewright
