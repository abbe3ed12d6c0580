#include "engine/layers/basic.h"

#include "ops/small/embedding/operands.h"
#include "ops/small/rmsnorm/operands.h"

namespace tilewright {
namespace {

const Tensor& residual_stream(Blueprint& blueprint, int64_t hidden) {
  return blueprint.activations("residual", blueprint.this_rank(), hidden);
}

}  // namespace

const Operation& gather_rows(Blueprint& blueprint, int64_t hidden) {
  return blueprint.operation(fmt::format("embedding:tokens={},hidden={},dtype={},align={}",
                                         blueprint.limits().step_tokens, hidden, name_of(blueprint.dtype()),
                                         blueprint.weight_alignment()));
}

Embedding::Embedding(Blueprint& blueprint, const std::string& module, int64_t vocabulary, int64_t hidden)
    : gather_(gather_rows(blueprint, hidden)),
      table_(*blueprint.matrix({WeightSource::whole(module + ".weight", {vocabulary, hidden})}).values),
      residual_(residual_stream(blueprint, hidden)) {}

void Embedding::operator()(const Step& step, const Tensor& x) const {
  if (step.tokens() == 0) return;
  gather_.launch(step.queue, {{embedding::kIds, step.token_ids}, {embedding::kTable, table_}, {embedding::kOut, x}});
  // From zero, the first norm is like all the others.
  step.queue.device->fill(residual_.data, 0, x.extent_bytes(), step.queue.stream);
}

ResidualNorm::ResidualNorm(Blueprint& blueprint, const std::string& module, int64_t hidden, float epsilon)
    : norm_(blueprint.operation(fmt::format("rmsnorm:tokens={},hidden={},dtype={},residual=1",
                                            blueprint.limits().step_tokens, hidden, name_of(blueprint.dtype())))),
      weight_(norm_weight(blueprint, module, hidden)),
      residual_(residual_stream(blueprint, hidden)),
      epsilon_(epsilon) {}

void ResidualNorm::operator()(const Step& step, const Tensor& x) const {
  using namespace rmsnorm;
  norm_.launch(step.queue, {{kX, x}, {kWeight, weight_}, {kResidual, step.rows_of(residual_)}, {kOut, x}}, epsilon_);
}

const Tensor& norm_weight(Blueprint& blueprint, const std::string& module, int64_t size) {
  return blueprint.vector({WeightSource::whole(module + ".weight", {size})}, blueprint.dtype());
}

RmsNorm::RmsNorm(Blueprint& blueprint, const Tensor& weight, float epsilon, int64_t heads)
    : norm_(blueprint.operation(fmt::format("rmsnorm:tokens={},hidden={},heads={},dtype={}",
                                            blueprint.limits().step_tokens, weight.shape[0], heads,
                                            name_of(blueprint.dtype())))),
      weight_(weight),
      epsilon_(epsilon) {}

void RmsNorm::operator()(const Queue& queue, const Tensor& x) const {
  norm_.launch(queue, {{rmsnorm::kX, x}, {rmsnorm::kWeight, weight_}, {rmsnorm::kOut, x}}, epsilon_);
}

}  // namespace tilewright
