#include "engine/layers/basic.h"

#include "ops/small/embedding/operands.h"
#include "ops/small/rmsnorm/operands.h"

namespace tilewright {
namespace {

Problem::Settings rows_of_step(const ModelBuilder& builder, int64_t hidden) {
  return {{"tokens", builder.limits().step_tokens}, {"hidden", hidden}, {"dtype", builder.dtype()}};
}

const Tensor& residual_stream(ModelBuilder& builder, int64_t hidden) {
  return builder.activations("residual", builder.this_rank(), hidden);
}

}  // namespace

const Operation& scale_add_op(ModelBuilder& builder, int64_t tokens, int64_t hidden, const Problem::Settings& more) {
  return builder.operation("scale_add", {{"tokens", tokens}, {"hidden", hidden}, {"dtype", builder.dtype()}}, more);
}

const Operation& gather_rows(ModelBuilder& builder, int64_t hidden) {
  return builder.operation("embedding", rows_of_step(builder, hidden), {{"align", builder.weight_alignment()}});
}

Embedding::Embedding(ModelBuilder& builder, const std::string& module, int64_t vocabulary, int64_t hidden)
    : gather_(gather_rows(builder, hidden)),
      table_(*builder.matrix({WeightSource::whole(module + ".weight", {vocabulary, hidden})}).values),
      residual_(residual_stream(builder, hidden)) {}

void Embedding::operator()(const Step& step, const Tensor& x) const {
  if (step.tokens() == 0) return;
  gather_.launch(step.queue, {{embedding::kIds, step.token_ids}, {embedding::kTable, table_}, {embedding::kOut, x}});
  // From zero, the first norm is like all the others.
  step.queue.device->fill(residual_.data, 0, x.extent_bytes(), step.queue.stream);
}

ResidualNorm::ResidualNorm(ModelBuilder& builder, const std::string& module, int64_t hidden, float epsilon)
    : norm_(builder.operation("rmsnorm", rows_of_step(builder, hidden), {{"residual", true}})),
      weight_(norm_weight(builder, module, hidden)),
      residual_(residual_stream(builder, hidden)),
      epsilon_(epsilon) {}

void ResidualNorm::operator()(const Step& step, const Tensor& x) const {
  using namespace rmsnorm;
  norm_.launch(step.queue, {{kX, x}, {kWeight, weight_}, {kResidual, step.rows_of(residual_)}, {kOut, x}}, epsilon_);
}

const Tensor& norm_weight(ModelBuilder& builder, const std::string& module, int64_t size) {
  return builder.vector({WeightSource::whole(module + ".weight", {size})}, builder.dtype());
}

RmsNorm::RmsNorm(ModelBuilder& builder, const Tensor& weight, float epsilon, int64_t heads)
    : norm_(builder.operation("rmsnorm", rows_of_step(builder, weight.shape[0]), {{"heads", heads}})),
      weight_(weight),
      epsilon_(epsilon) {}

void RmsNorm::operator()(const Queue& queue, const Tensor& x) const {
  norm_.launch(queue, {{rmsnorm::kX, x}, {rmsnorm::kWeight, weight_}, {rmsnorm::kOut, x}}, epsilon_);
}

}  // namespace tilewright
