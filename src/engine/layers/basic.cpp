#include "engine/layers/basic.h"

#include "ops/small/embedding/operands.h"
#include "ops/small/rmsnorm/operands.h"

namespace tilewright {
namespace {

const Tensor& residual_stream(ModelBuilder& builder, int64_t hidden) {
  return builder.activations("residual", builder.this_rank(), hidden);
}

}  // namespace

const Operation& scale_add_op(ModelBuilder& builder, int64_t tokens, int64_t hidden, const Problem::Settings& more) {
  return builder.operation("scale_add", {{"tokens", tokens}, {"hidden", hidden}, {"dtype", builder.dtype()}}, more);
}

const Operation& gather_rows(ModelBuilder& builder, int64_t hidden) {
  return builder.operation("embedding", {{"tokens", builder.limits().step_tokens},
                                         {"hidden", hidden},
                                         {"dtype", builder.dtype()},
                                         {"align", builder.weight_alignment()}});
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

const Tensor& norm_weight(ModelBuilder& builder, const std::string& module, int64_t size) {
  return builder.vector({WeightSource::whole(module + ".weight", {size})}, builder.dtype());
}

RmsNorm::RmsNorm(ModelBuilder& builder, const Tensor& weight, const NormOptions& options)
    : norm_(builder.operation("rmsnorm",
                              {{"tokens", builder.limits().step_tokens},
                               {"hidden", weight.shape[0]},
                               {"dtype", builder.dtype()},
                               {"residual", options.residual}},
                              output_settings(options.output))),
      weight_(weight),
      epsilon_(options.epsilon) {
  if (options.residual) residual_ = &residual_stream(builder, weight.shape[0]);
  if (!options.output.is_fp8()) return;
  quantized_.emplace(builder, "normalised", builder.limits().step_tokens, weight.shape[0], options.output);
}

Activations RmsNorm::operator()(const Step& step, const Tensor& x) const {
  using namespace rmsnorm;
  const Activations out = quantized_ ? quantized_->rows_for(x) : x;
  const auto residual = residual_ != nullptr ? std::optional(step.rows_of(*residual_)) : std::nullopt;
  norm_.launch(step.queue,
               {{kX, x},
                {kWeight, weight_},
                {kResidual, residual},
                {kOut, out.values},
                {kOutScales, out.scales},
                {kGivenScale, out.given_scale}},
               epsilon_);
  return out;
}

}  // namespace tilewright
