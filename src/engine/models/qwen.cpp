#include "engine/layers/experts.h"
#include "engine/models/decoder.h"

namespace tilewright {
namespace {

// Most configs give a window that they don't use.
int64_t window_of(const ModelConfig& config) {
  const JsonValue& json = config.json;
  json.ignore({"sliding_window"});
  return json["use_sliding_window"].flag_or(false) ? json["sliding_window"].integer_or(0, 1, kLargestSize) : 0;
}

std::unique_ptr<Model> build_dense(Blueprint& blueprint, const ModelConfig& config, AttentionSpec spec) {
  spec.reach.window = window_of(config);
  const int64_t first_sliding = config.json["max_window_layers"].integer_or(28, 0, kMaxLayers);
  return build_decoder(blueprint, config, alternating_attention(blueprint, config, spec, first_sliding),
                       uniform_mlp(blueprint, config));
}

AttentionSpec normed_attention(Blueprint& blueprint, const ModelConfig& config) {
  AttentionSpec spec = usual_attention(blueprint, config);
  spec.head_norm = HeadNorm::learned;
  const JsonValue normed = config.json["use_qk_norm"];
  if (!normed.flag_or(true)) normed.refuse("this architecture always has that norm", ErrorKind::unsupported);
  return spec;
}

}  // namespace

std::unique_ptr<Model> build_qwen2(Blueprint& blueprint, const ModelConfig& config) {
  AttentionSpec spec = usual_attention(blueprint, config);
  // Whatever attention_bias says.
  spec.qkv_bias = true;
  spec.out_bias = false;
  return build_dense(blueprint, config, spec);
}

std::unique_ptr<Model> build_qwen3(Blueprint& blueprint, const ModelConfig& config) {
  return build_dense(blueprint, config, normed_attention(blueprint, config));
}

std::unique_ptr<Model> build_qwen3_moe(Blueprint& blueprint, const ModelConfig& config) {
  const JsonValue& json = config.json;
  AttentionSpec attention = normed_attention(blueprint, config);
  // Here the window is that of every block. There may be no dense one.
  attention.reach.window = window_of(config);
  json.ignore({"max_window_layers", "intermediate_size", "mlp_only_layers"});

  const MlpShape shape = mlp_shape(config, "moe_intermediate_size");
  ExpertsSpec spec{
      .shape = shape,
      .rule = routing_rule(json["num_experts"].or_same(json["num_local_experts"]), json["num_experts_per_tok"]),
      .layout = separate_experts(blueprint, shape)};
  spec.rule.renormalize = json["norm_topk_prob"].flag_or(false);
  const int64_t period = json["decoder_sparse_step"].integer_or(1, 1, kMaxLayers);
  const auto feed_forward = [&](const std::string& block, int64_t index) -> std::unique_ptr<Layer> {
    if ((index + 1) % period == 0 && !lists_block(json["mlp_only_layers"], index)) {
      return std::make_unique<Experts>(blueprint, block + ".mlp", spec);
    }
    return std::make_unique<GatedMlp>(blueprint, block + ".mlp", mlp_shape(config, "intermediate_size"),
                                      dense_group(blueprint));
  };
  return build_decoder(blueprint, config, uniform_attention(blueprint, config, attention), feed_forward);
}

}  // namespace tilewright
