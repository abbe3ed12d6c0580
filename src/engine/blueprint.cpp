#include "engine/blueprint.h"

#include "ops/registry.h"

namespace tilewright {

void Operation::launch(const Queue& queue, std::initializer_list<Operand> operands, float scalar) const {
  Call call{.scalars = {scalar},
            .workspace = queue.workspace,
            .workspace_bytes = queue.workspace_bytes,
            .stream = queue.stream};
  for (const Operand& operand : operands) call.operands[operand.position] = &operand.tensor;
  plan->launch(call);
}

Blueprint::Blueprint(const EngineLimits& limits, DType dtype, Platform platform)
    : limits_(limits), dtype_(dtype), maps_weights_(platform == Platform::cpu) {}

const Operation& Blueprint::operation(const std::string& problem_line) {
  const Problem problem = parse_problem(problem_line);
  Operation*& known = operation_by_line_[problem.line()];
  if (known == nullptr) known = &operations_.emplace_back(Operation{problem});
  ++known->uses;
  return *known;
}

const Tensor& Blueprint::declare(const Memory& memory) {
  const Memory*& known = memory_by_name_[memory.name];
  if (known == nullptr) known = &memory_.emplace_back(memory);
  if (known->role != memory.role || known->tensor.describe() != memory.tensor.describe()) {
    fail(ErrorKind::internal, "{} is declared as both {} and {}", memory.name, known->tensor.describe(),
         memory.tensor.describe());
  }
  return known->tensor;
}

const Tensor& Blueprint::weight(const std::vector<WeightSource>& sources) {
  std::string name;
  int64_t rows = 0;
  for (const WeightSource& source : sources) {
    name += (name.empty() ? "" : "+") + source.name;
    rows += source.shape.front();
  }
  const std::vector<int64_t>& shape = sources.front().shape;
  const Tensor tensor =
      shape.size() == 1 ? Tensor::dense(nullptr, dtype_, {rows}) : Tensor::dense(nullptr, dtype_, {rows, shape[1]});
  return declare({Role::weight, name, tensor, sources});
}

const Tensor& Blueprint::table(const std::string& name, std::initializer_list<int64_t> shape, const TableFiller& fill) {
  return declare({Role::table, name, Tensor::dense(nullptr, DType::fp32, shape), {}, fill});
}

const Tensor& Blueprint::scratch(const std::string& name, DType dtype, std::initializer_list<int64_t> shape) {
  return declare({Role::scratch, name, Tensor::dense(nullptr, dtype, shape)});
}

const Tensor& Blueprint::activations(const std::string& name, int64_t width) {
  return scratch(name, dtype_, {limits_.step_tokens, width});
}

const Tensor& Blueprint::cache(const std::string& name, int64_t heads, int64_t dim) {
  return declare({Role::cache, name, Tensor::dense(nullptr, dtype_, {limits_.cache_pages, limits_.page, heads, dim})});
}

}  // namespace tilewright
