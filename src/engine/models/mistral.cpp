#include "engine/layers/experts.h"
#include "engine/models/decoder.h"

namespace tilewright {
namespace {

AttentionSpec windowed_attention(Blueprint& blueprint, const ModelConfig& config) {
  AttentionSpec spec = usual_attention(blueprint, config);
  spec.reach.window = config.json["sliding_window"].integer_or(0, 1, kLargestSize);
  return spec;
}

}  // namespace

std::unique_ptr<Model> build_mistral(Blueprint& blueprint, const ModelConfig& config) {
  const LayerBuilder attention = alternating_attention(blueprint, config, windowed_attention(blueprint, config), 0);
  return build_decoder(blueprint, config, attention, uniform_mlp(blueprint, config));
}

std::unique_ptr<Model> build_mixtral(Blueprint& blueprint, const ModelConfig& config) {
  const MlpShape shape = mlp_shape(config, "intermediate_size");
  const ExpertsSpec spec{.shape = shape,
                         .rule = routing_rule(config.json["num_local_experts"], config.json["num_experts_per_tok"]),
                         .layout = separate_experts(blueprint, shape, "w1", "w3", "w2")};
  const auto experts = [&](const std::string& block, int64_t) {
    return std::make_unique<Experts>(blueprint, block + ".block_sparse_moe", spec);
  };
  const LayerBuilder attention = uniform_attention(blueprint, config, windowed_attention(blueprint, config));
  return build_decoder(blueprint, config, attention, experts);
}

}  // namespace tilewright
