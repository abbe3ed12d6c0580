#include "engine/layers/basic.h"

#include <bit>

#include "ops/activation/operands.h"
#include "ops/embedding/operands.h"
#include "ops/rmsnorm/operands.h"
#include "ops/sample/operands.h"

namespace tilewright {
namespace {

const Operation& gather_rows(Blueprint& blueprint, int64_t hidden) {
  return blueprint.operation(fmt::format("embedding:tokens={},hidden={},dtype={},align={}",
                                         blueprint.limits().step_tokens, hidden, name_of(blueprint.dtype()),
                                         blueprint.weight_alignment()));
}

const Tensor& residual_stream(Blueprint& blueprint, int64_t hidden) {
  return blueprint.activations("residual", hidden);
}

std::string_view activation_named(const JsonValue& hidden_act) {
  const std::string name = hidden_act.text_or("silu");
  if (name == "silu" || name == "swish") return "silu";
  if (name == "gelu") return "gelu";
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return "gelu_tanh";
  hidden_act.refuse("only silu, gelu and gelu_pytorch_tanh are supported", ErrorKind::unsupported);
}

}  // namespace

Embedding::Embedding(Blueprint& blueprint, const std::string& module, int64_t vocabulary, int64_t hidden)
    : gather_(gather_rows(blueprint, hidden)),
      table_(blueprint.weight({{module + ".weight", {vocabulary, hidden}}})),
      x_(blueprint.activations("x", hidden)),
      residual_(residual_stream(blueprint, hidden)) {}

Tensor Embedding::operator()(const Step& step) const {
  const Tensor x = step.rows_of(x_);
  gather_.launch(step.queue, {{embedding::kIds, step.token_ids}, {embedding::kTable, table_}, {embedding::kOut, x}});
  // From zero, the first norm is like all the others.
  step.queue.device->fill(residual_.data, 0, x.extent_bytes(), step.queue.stream);
  return x;
}

ResidualNorm::ResidualNorm(Blueprint& blueprint, const std::string& module, int64_t hidden, float epsilon)
    : norm_(blueprint.operation(fmt::format("rmsnorm:tokens={},hidden={},dtype={},residual=1",
                                            blueprint.limits().step_tokens, hidden, name_of(blueprint.dtype())))),
      weight_(blueprint.weight({{module + ".weight", {hidden}}})),
      residual_(residual_stream(blueprint, hidden)),
      epsilon_(epsilon) {}

void ResidualNorm::operator()(const Step& step, const Tensor& x) const {
  using namespace rmsnorm;
  norm_.launch(step.queue, {{kX, x}, {kWeight, weight_}, {kResidual, step.rows_of(residual_)}, {kOut, x}}, epsilon_);
}

GatedMlp::GatedMlp(Blueprint& blueprint, const std::string& module, int64_t hidden, int64_t inter,
                   const JsonValue& hidden_act)
    : gate_and_up_(blueprint, hidden, {{module + ".gate_proj", inter}, {module + ".up_proj", inter}}),
      activation_(blueprint.operation(fmt::format("activation:tokens={},inter={},act={},dtype={}",
                                                  blueprint.limits().step_tokens, inter, activation_named(hidden_act),
                                                  name_of(blueprint.dtype())))),
      down_(blueprint, inter, {{module + ".down_proj", hidden}}),
      gates_and_ups_(blueprint.activations(fmt::format("gate and up of {}", inter), 2 * inter)) {}

void GatedMlp::operator()(const Step& step, const Tensor& x) const {
  const Tensor both = step.rows_of(gates_and_ups_);
  const int64_t inter = both.shape[1] / 2;
  const Tensor gate = both.slice(1, 0, inter);
  const Tensor up = both.slice(1, inter, inter);
  gate_and_up_(step.queue, x, both);
  activation_.launch(step.queue, {{activation::kGate, gate}, {activation::kUp, up}, {activation::kOut, gate}});
  down_(step.queue, gate, x);
}

LogitsHead::LogitsHead(Blueprint& blueprint, const std::string& module, int64_t vocabulary, int64_t hidden)
    : gather_(gather_rows(blueprint, hidden)),
      projection_(blueprint, hidden, {{module, vocabulary}}, blueprint.limits().sequences, DType::fp32),
      gathered_(blueprint.scratch("sampled rows", blueprint.dtype(), {blueprint.limits().sequences, hidden})),
      logits_(blueprint.scratch("logits", DType::fp32, {blueprint.limits().sequences, vocabulary})) {}

Tensor LogitsHead::operator()(const Step& step, const Tensor& x) const {
  Tensor rows = x;
  if (step.sampled() != step.tokens()) {
    rows = gathered_.slice(0, 0, step.sampled());
    gather_.launch(step.queue, {{embedding::kIds, step.sampled_rows}, {embedding::kTable, x}, {embedding::kOut, rows}});
  }
  const Tensor logits = logits_.slice(0, 0, step.sampled());
  projection_(step.queue, rows, logits);
  return logits;
}

Sampler::Sampler(Blueprint& blueprint, int64_t vocabulary)
    : sample_(blueprint.operation(fmt::format("sample:rows={},vocab={}", blueprint.limits().sequences, vocabulary))),
      results_(blueprint.scratch("sampled tokens", DType::int32, {2 * blueprint.limits().sequences})) {}

std::vector<SampledToken> Sampler::operator()(const Step& step, const Tensor& logits) const {
  using namespace sample;
  const int64_t rows = step.sampled();
  if (rows == 0) return {};
  sample_.launch(step.queue, {{kLogits, logits},
                              {kTemperatures, step.temperatures},
                              {kTopK, step.top_k},
                              {kTopP, step.top_p},
                              {kSeeds, step.seeds},
                              {kPositions, step.draw_positions},
                              {kTokens, results_.slice(0, 0, rows)},
                              {kLogprobs, Tensor::dense(results_.address(rows), DType::fp32, {rows})}});
  std::vector<int32_t> words(2 * rows);
  step.queue.device->copy_to_host(words.data(), results_.data, words.size() * sizeof(int32_t), step.queue.stream);
  std::vector<SampledToken> tokens(rows);
  for (int64_t row = 0; row < rows; ++row) tokens[row] = {words[row], std::bit_cast<float>(words[rows + row])};
  return tokens;
}

}  // namespace tilewright
