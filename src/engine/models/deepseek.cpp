#include <cmath>

#include "engine/layers/experts.h"
#include "engine/layers/latent_attention.h"
#include "engine/models/decoder.h"

namespace tilewright {
namespace {

// The parts of a head are sliced apart, and each must stay aligned to 16 bytes.
int64_t part_size(const JsonValue& size, int64_t max = kLargestHead) {
  if (size.integer(1, max) % 8 != 0) size.refuse("only multiples of 8 are supported", ErrorKind::unsupported);
  return size.integer(1, max);
}

LatentSpec latent_spec(Blueprint& blueprint, const ModelConfig& config) {
  const JsonValue& json = config.json;
  LatentSpec spec{.hidden = config.hidden,
                  .heads = json["num_attention_heads"].integer(1, kMaxHeads),
                  .q_rank = json["q_lora_rank"] ? part_size(json["q_lora_rank"], kLargestWidth) : 0,
                  .latent = part_size(json["kv_lora_rank"]),
                  .qk_nope_head_dim = part_size(json["qk_nope_head_dim"]),
                  .rotary_dim = part_size(json["qk_rope_head_dim"]),
                  .v_dim = part_size(json["v_head_dim"])};
  spec.rotation = {&rotary_table(blueprint, json, spec.rotary_dim), json["rope_interleave"].flag_or(true)};
  spec.scale = static_cast<float>(yarn_score_gain(json) / std::sqrt(spec.key_dim()));
  return spec;
}

RoutingRule rule_of(const JsonValue& json, const std::string& scoring, bool grouped) {
  if (json["scoring_func"].text_or(scoring) != scoring) {
    json["scoring_func"].refuse("this architecture supports only " + scoring, ErrorKind::unsupported);
  }
  RoutingRule rule = routing_rule(json["n_routed_experts"], json["num_experts_per_tok"]);
  rule.sigmoid = scoring == "sigmoid";
  rule.scale = static_cast<float>(json["routed_scaling_factor"].positive());
  rule.renormalize = json["norm_topk_prob"].flag_or(false);
  json.ignore({"n_group", "topk_group"});
  if (!grouped) return rule;
  rule.groups = json["n_group"].integer(1, rule.experts);
  if (rule.experts % rule.groups != 0) json["n_group"].refuse("it must divide n_routed_experts");
  rule.top_groups = json["topk_group"].integer(ceil_div(rule.top_k, rule.experts / rule.groups), rule.groups);
  return rule;
}

std::unique_ptr<Model> build(Blueprint& blueprint, const ModelConfig& config, const RoutingRule& rule) {
  const JsonValue& json = config.json;
  refuse_if_set(json["attention_bias"]);
  refuse_if_set(json["mlp_bias"]);
  // Latent attention has sizes of its own, and there may be no dense block.
  json.ignore({"num_key_value_heads", "head_dim", "qk_head_dim", "intermediate_size"});
  const LatentSpec latent = latent_spec(blueprint, config);
  const auto attention = [&](const std::string& block, int64_t) {
    return std::make_unique<LatentAttention>(blueprint, block + ".self_attn", latent);
  };

  const MlpShape shape = mlp_shape(config, "moe_intermediate_size");
  const ExpertsSpec experts{.shape = shape,
                            .rule = rule,
                            .layout = separate_experts(blueprint, shape),
                            .shared_inter = shape.inter * json["n_shared_experts"].integer_or(0, 0, 64)};
  const int64_t dense_blocks = json["first_k_dense_replace"].integer_or(0, 0, kMaxLayers);
  const int64_t period = json["moe_layer_freq"].integer_or(1, 1, kMaxLayers);
  const auto feed_forward = [&](const std::string& block, int64_t index) -> std::unique_ptr<Layer> {
    if (index >= dense_blocks && index % period == 0) {
      return std::make_unique<Experts>(blueprint, block + ".mlp", experts);
    }
    return std::make_unique<GatedMlp>(blueprint, block + ".mlp", mlp_shape(config, "intermediate_size"),
                                      dense_group(blueprint));
  };
  return build_decoder(blueprint, config, attention, feed_forward);
}

}  // namespace

std::unique_ptr<Model> build_deepseek_v2(Blueprint& blueprint, const ModelConfig& config) {
  const JsonValue method = config.json["topk_method"];
  const bool grouped = method.text_or("greedy") != "greedy";
  if (grouped && method.text() != "group_limited_greedy") {
    method.refuse("this architecture supports only greedy and group_limited_greedy", ErrorKind::unsupported);
  }
  // DeepSeek's code would renormalise and not scale, and transformers' would do the opposite.
  refuse_if_set(config.json["norm_topk_prob"]);
  return build(blueprint, config, rule_of(config.json, "softmax", grouped));
}

std::unique_ptr<Model> build_deepseek_v3(Blueprint& blueprint, const ModelConfig& config) {
  const JsonValue method = config.json["topk_method"];
  if (method.text_or("noaux_tc") != "noaux_tc") {
    method.refuse("this architecture supports only noaux_tc", ErrorKind::unsupported);
  }
  RoutingRule rule = rule_of(config.json, "sigmoid", true);
  rule.has_bias = rule.groups_by_top_two = true;
  // These blocks predict further tokens, for speculative decoding.
  const JsonValue drafts = config.json["num_nextn_predict_layers"].or_else(config.json["num_mtp_layers"]);
  for (int64_t index = 0; index < drafts.integer_or(1, 0, kMaxLayers); ++index) {
    blueprint.skip(fmt::format("model.layers.{}.", config.layers + index));
  }
  return build(blueprint, config, rule);
}

}  // namespace tilewright
