#include <cmath>

#include "engine/layers/experts.h"
#include "engine/models/decoder.h"

namespace tilewright {
namespace {

// Blocks that don't rotate sharpen their attention as the position grows.
const Tensor* query_scales(Blueprint& blueprint, const JsonValue& json) {
  // The first release wrote a number here.
  const JsonValue enabled = json["attn_temperature_tuning"];
  if (!(enabled.is_number() ? enabled.number() != 0 : enabled.flag_or(false))) return nullptr;
  const int64_t positions = blueprint.limits().context;
  const auto fill = [positions, period = json["floor_scale"].positive(), gain = json["attn_scale"].number()] {
    std::vector<float> scales(positions);
    for (int64_t position = 0; position < positions; ++position) {
      scales[position] =
          static_cast<float>(1 + gain * std::log1p(std::floor(static_cast<double>(position + 1) / period)));
    }
    return scales;
  };
  return &blueprint.table("query scales", DType::fp32, {positions, 1}, fill);
}

AttentionSpec attention_of(Blueprint& blueprint, const ModelConfig& config, int64_t index) {
  const JsonValue& json = config.json;
  // Despite the list's name, 1 marks a block that rotates.
  const JsonValue listed = entry_for_block(json["no_rope_layers"], config, index);
  const bool rotates =
      listed ? listed.integer(0, 1) == 1 : (index + 1) % json["no_rope_layer_interval"].integer(1, kMaxLayers) != 0;
  const JsonValue type = entry_for_block(json["layer_types"], config, index);
  AttentionSpec spec = usual_attention(blueprint, config);
  if (type ? is_local_layer(type, "chunked_attention") : rotates) {
    spec.reach.chunk = json["attention_chunk_size"].integer_or(0, 1, kLargestSize);
  }
  if (rotates) {
    spec.rotation.adjacent = true;
    // The model normalises after it rotates. A rotation keeps a head's length, so the order is free.
    if (json["use_qk_norm"].flag_or(false)) spec.head_norm = HeadNorm::weightless;
  } else {
    spec.rotation = {};
    spec.query_scales = query_scales(blueprint, json);
  }
  return spec;
}

// gate_up_proj is [experts, hidden, 2 * inter], and down_proj is [experts, inter, hidden].
ExpertLayout fused_experts(const Blueprint& blueprint, const MlpShape& shape, int64_t experts) {
  return [&blueprint, shape, experts](const std::string& module, int64_t expert) {
    const auto matrix = [&](const std::string& name, int64_t inputs, int64_t outputs) {
      const WeightSource stored{name, {experts, inputs, outputs}, expert, {0, inputs}, {0, outputs}};
      return blueprint.precision().applied_to(stored.transpose(), name);
    };
    const WeightSource both = matrix(module + ".experts.gate_up_proj", shape.hidden, 2 * shape.inter);
    return ExpertSources{both.with_rows({0, shape.inter}), both.with_rows({shape.inter, shape.inter}),
                         matrix(module + ".experts.down_proj", shape.inter, shape.hidden)};
  };
}

}  // namespace

std::unique_ptr<Model> build_llama4_text(Blueprint& blueprint, const ModelConfig& config) {
  const JsonValue& json = config.json;
  // Each is for one kind of block, which the model may lack.
  json.ignore({"no_rope_layer_interval", "attention_chunk_size", "attn_temperature_tuning", "floor_scale", "attn_scale",
               "intermediate_size_mlp"});
  if (json["use_qk_norm"].flag_or(false)) require_pure_rotation(json);
  const auto attention = [&](const std::string& block, int64_t index) {
    return std::make_unique<SelfAttention>(blueprint, block + ".self_attn", attention_of(blueprint, config, index));
  };

  const MlpShape shape = mlp_shape(config, "intermediate_size");
  RoutingRule rule = routing_rule(json["num_local_experts"], json["num_experts_per_tok"]);
  rule.sigmoid = rule.weighs_input = true;
  rule.renormalize = false;
  const ExpertsSpec experts{shape,           rule,       fused_experts(blueprint, shape, rule.experts), "router",
                            "shared_expert", shape.inter};
  const int64_t period = json["interleave_moe_layer_step"].integer_or(1, 1, kMaxLayers);
  const auto feed_forward = [&](const std::string& block, int64_t index) -> std::unique_ptr<Layer> {
    const std::string module = block + ".feed_forward";
    if (json["moe_layers"] ? lists_block(json["moe_layers"], index) : (index + 1) % period == 0) {
      return std::make_unique<Experts>(blueprint, module, experts);
    }
    return std::make_unique<GatedMlp>(blueprint, module, mlp_shape(config, "intermediate_size_mlp"),
                                      dense_group(blueprint));
  };
  return build_decoder(blueprint, config, attention, feed_forward);
}

std::unique_ptr<Model> build_llama4(Blueprint& blueprint, const ModelConfig& config) {
  blueprint.skip("vision_model.");
  blueprint.skip("multi_modal_projector.");
  // Only the flag in text_config ties the head.
  config.whole.ignore({"tie_word_embeddings"});
  return build_llama4_text(blueprint, config);
}

}  // namespace tilewright
