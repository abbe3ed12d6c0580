#include "engine/layers/mlp.h"

#include "engine/layers/views.h"
#include "ops/small/activation/operands.h"

namespace tilewright {
namespace {

std::string_view act_fn_named(const JsonValue& hidden_act) {
  const std::string name = hidden_act.text_or("silu");
  if (name == "silu" || name == "swish") return "silu";
  if (name == "gelu") return "gelu";
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return "gelu_tanh";
  hidden_act.refuse("only silu, gelu and gelu_pytorch_tanh are supported", ErrorKind::unsupported);
}

}  // namespace

GatedMlp::GatedMlp(ModelBuilder& builder, const std::string& module, const MlpShape& shape, const RankGroup& group)
    : layout_(group.ranks == 1 ? Layout::scattered : Layout::replicated),
      width_(group.shard(shape.inter, "columns of an MLP")),
      gate_up_proj_(builder,
                    {projection(builder, module + ".gate_proj", shape.inter, shape.hidden).with_rows(width_),
                     projection(builder, module + ".up_proj", shape.inter, shape.hidden).with_rows(width_)},
                    {.max_rows = group.tokens, .bias = shape.bias}),
      act_and_mul_(builder.operation("activation", {{"tokens", group.tokens},
                                                    {"inter", width_.count},
                                                    {"act", act_fn_named(shape.hidden_act)},
                                                    {"dtype", builder.dtype()}})),
      down_proj_(builder, {projection(builder, module + ".down_proj", shape.hidden, shape.inter).with_columns(width_)},
                 // The ranks' results are summed, so only the first adds the bias.
                 {.max_rows = group.tokens, .bias = shape.bias && width_.first == 0}),
      gate_up_(builder.activations("gate and up", group, 2 * width_.count)) {}

void GatedMlp::apply(const Queue& queue, const Tensor& x, const Tensor& out) const {
  const Tensor gate_up = rows_for(gate_up_, x);
  const Tensor gate = gate_up.slice(1, 0, width_.count);
  const Tensor up = gate_up.slice(1, width_.count, width_.count);
  gate_up_proj_(queue, x, gate_up);
  act_and_mul_.launch(queue, {{activation::kGate, gate}, {activation::kUp, up}, {activation::kOut, gate}});
  down_proj_(queue, gate, out);
}

}  // namespace tilewright
