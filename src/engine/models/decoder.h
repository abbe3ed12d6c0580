#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "engine/layers/attention.h"
#include "engine/layers/mlp.h"
#include "engine/models/model.h"

// What the families have in common: an embedding, blocks of two layers with a norm before each, and a head.
namespace tilewright {

// `block` is the prefix of the block's tensors, such as model.layers.3.
using LayerBuilder = std::function<std::unique_ptr<Layer>(const std::string& block, int64_t index)>;

std::unique_ptr<Model> build_decoder(Blueprint& blueprint, const ModelConfig& config, const LayerBuilder& attention,
                                     const LayerBuilder& feed_forward);

// Grouped heads that rotate in halves, from the usual keys of config.json.
AttentionSpec usual_attention(Blueprint& blueprint, const ModelConfig& config);
// The same attention in every block.
LayerBuilder uniform_attention(Blueprint& blueprint, const ModelConfig& config, const AttentionSpec& spec);
// The spec's window applies in the blocks that layer_types names, or without that list, from `first_sliding` on.
LayerBuilder alternating_attention(Blueprint& blueprint, const ModelConfig& config, const AttentionSpec& spec,
                                   int64_t first_sliding);
// Whether an entry of layer_types is `local`. Throws unless it is that or full_attention.
bool is_local_layer(const JsonValue& type, const std::string& local);
// A dense MLP of intermediate_size in every block.
LayerBuilder uniform_mlp(Blueprint& blueprint, const ModelConfig& config);
// `width` is the key of config.json that gives it.
MlpShape mlp_shape(const ModelConfig& config, std::string_view width);

// For a feature that the family lacks.
void refuse_if_set(const JsonValue& flag);
// Whether a list in config.json holds this block's number.
bool lists_block(const JsonValue& list, int64_t index);
// This block's entry in a list that has one for each; absent if the list is absent or empty.
JsonValue entry_for_block(const JsonValue& list, const ModelConfig& config, int64_t index);

}  // namespace tilewright
