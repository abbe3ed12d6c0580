#include "engine/layers/mlp.h"

#include "engine/layers/views.h"
#include "ops/small/activation/operands.h"

namespace tilewright {
namespace {

std::string_view activation_named(const JsonValue& hidden_act) {
  const std::string name = hidden_act.text_or("silu");
  if (name == "silu" || name == "swish") return "silu";
  if (name == "gelu") return "gelu";
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return "gelu_tanh";
  hidden_act.refuse("only silu, gelu and gelu_pytorch_tanh are supported", ErrorKind::unsupported);
}

}  // namespace

GatedMlp::GatedMlp(Blueprint& blueprint, const std::string& module, const MlpShape& shape, const RankGroup& group)
    : layout_(group.ranks == 1 ? Layout::scattered : Layout::replicated),
      width_(group.share(shape.inter, "columns of an MLP")),
      gate_and_up_(blueprint,
                   {projection(blueprint, module + ".gate_proj", shape.inter, shape.hidden).with_rows(width_),
                    projection(blueprint, module + ".up_proj", shape.inter, shape.hidden).with_rows(width_)},
                   {.max_rows = group.tokens, .bias = shape.bias}),
      activation_(
          blueprint.operation(fmt::format("activation:tokens={},inter={},act={},dtype={}", group.tokens, width_.count,
                                          activation_named(shape.hidden_act), name_of(blueprint.dtype())))),
      down_(blueprint, {projection(blueprint, module + ".down_proj", shape.hidden, shape.inter).with_columns(width_)},
            // The ranks' results are summed, so only the first adds the bias.
            {.max_rows = group.tokens, .bias = shape.bias && width_.first == 0}),
      gates_and_ups_(blueprint.activations("gate and up", group, 2 * width_.count)) {}

void GatedMlp::apply(const Queue& queue, const Tensor& x, const Tensor& out) const {
  const Tensor both = rows_for(gates_and_ups_, x);
  const Tensor gate = both.slice(1, 0, width_.count);
  const Tensor up = both.slice(1, width_.count, width_.count);
  gate_and_up_(queue, x, both);
  activation_.launch(queue, {{activation::kGate, gate}, {activation::kUp, up}, {activation::kOut, gate}});
  down_(queue, gate, out);
}

}  // namespace tilewright
