#include "engine/models/decoder.h"

#include <algorithm>

#include "engine/layers/basic.h"
#include "engine/layers/logits_head.h"

namespace tilewright {
namespace {

struct Block {
  ResidualNorm attention_norm;
  std::unique_ptr<Layer> attention;
  ResidualNorm feed_forward_norm;
  std::unique_ptr<Layer> feed_forward;
};

class Decoder final : public Model {
 public:
  Decoder(Blueprint& blueprint, const ModelConfig& config, const LayerBuilder& attention,
          const LayerBuilder& feed_forward, const std::string& prefix)
      : embedding_(blueprint, config.embedding_module, config.vocabulary, config.hidden),
        room_(blueprint.activations("x", blueprint.all_ranks(), config.hidden)),
        convert_(blueprint, config.hidden),
        norm_(blueprint, prefix + "model.norm", config.hidden, config.epsilon),
        head_(blueprint, config.head_module, config.vocabulary, config.hidden) {
    // with_stored_head has found it to be a copy.
    if (config.has_tied_head()) blueprint.skip(prefix + "lm_head.weight");
    for (int64_t index = 0; index < config.layers; ++index) {
      const std::string block = fmt::format("{}model.layers.{}", prefix, index);
      blocks_.push_back({{blueprint, block + ".input_layernorm", config.hidden, config.epsilon},
                         attention(block, index),
                         {blueprint, block + ".post_attention_layernorm", config.hidden, config.epsilon},
                         feed_forward(block, index)});
    }
  }

  Tensor forward(const Step& step) const override {
    const Tensor x = own_rows(step);
    embedding_(step, x);
    for (const Block& block : blocks_) {
      block.attention_norm(step, x);
      apply(*block.attention, step);
      block.feed_forward_norm(step, x);
      apply(*block.feed_forward, step);
    }
    norm_(step, x);
    return head_(step, x);
  }

  Tensor logits_of(const Step& step, Range rows, std::span<const int64_t> group_rows) const override {
    return head_(step.queue, own_rows(step).slice(0, rows.first, rows.count), group_rows);
  }

 private:
  // Between layers, x is grouped, as the residual stream always is.
  Activation between_layers(const Step& step) const { return {room_, step.group_tokens, Layout::grouped}; }
  Tensor own_rows(const Step& step) const { return convert_.rows_of(between_layers(step)); }

  void apply(const Layer& layer, const Step& step) const {
    Activation x = convert_(step.queue, between_layers(step), layer.layout());
    if (const Tensor rows = convert_.rows_of(x); rows.shape[0] != 0) layer(step, rows);
    x.is_partial = true;
    convert_(step.queue, x, Layout::grouped);
  }

  Embedding embedding_;
  const Tensor& room_;
  LayoutConverter convert_;
  std::vector<Block> blocks_;
  ResidualNorm norm_;
  LogitsHead head_;
};

}  // namespace

std::unique_ptr<Model> build_decoder(Blueprint& blueprint, const ModelConfig& config, const LayerBuilder& attention,
                                     const LayerBuilder& feed_forward) {
  return std::make_unique<Decoder>(blueprint, config, attention, feed_forward,
                                   std::string(config.family->tensor_prefix));
}

AttentionSpec usual_attention(Blueprint& blueprint, const ModelConfig& config) {
  const JsonValue& json = config.json;
  const int64_t heads = json["num_attention_heads"].integer(1, kMaxHeads);
  const int64_t kv_heads = json["num_key_value_heads"].integer_or(heads, 1, heads);
  if (heads % kv_heads != 0) json["num_key_value_heads"].refuse("it must divide num_attention_heads");
  const int64_t head_dim = json["head_dim"].integer_or(config.hidden / heads, 1, kLargestHead);
  if (head_dim == 0) json["hidden_size"].refuse("with no head_dim, it must be at least num_attention_heads");
  const bool bias = json["attention_bias"].flag_or(false);
  return {.hidden = config.hidden,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_dim = head_dim,
          .rotation = {&rotary_table(blueprint, json, head_dim)},
          .qkv_bias = bias,
          .out_bias = bias,
          .epsilon = config.epsilon};
}

LayerBuilder uniform_attention(Blueprint& blueprint, const ModelConfig& config, const AttentionSpec& spec) {
  return [&blueprint, &config, spec](const std::string& block, int64_t index) {
    const std::string expected = spec.reach.window == 0 ? "full_attention" : "sliding_attention";
    const JsonValue type = entry_for_block(config.json["layer_types"], config, index);
    if (type.text_or(expected) != expected) {
      type.refuse("every layer of this model has " + expected, ErrorKind::unsupported);
    }
    return std::make_unique<SelfAttention>(blueprint, block + ".self_attn", spec);
  };
}

LayerBuilder alternating_attention(Blueprint& blueprint, const ModelConfig& config, const AttentionSpec& spec,
                                   int64_t first_sliding) {
  return [&blueprint, &config, spec, first_sliding](const std::string& block, int64_t index) {
    const JsonValue type = entry_for_block(config.json["layer_types"], config, index);
    const bool slides = type ? is_local_layer(type, "sliding_attention") : index >= first_sliding;
    if (type && slides && spec.reach.window == 0) type.refuse("the model has no sliding_window in use");
    AttentionSpec own = spec;
    if (!slides) own.reach.window = 0;
    return std::make_unique<SelfAttention>(blueprint, block + ".self_attn", own);
  };
}

bool is_local_layer(const JsonValue& type, const std::string& local) {
  if (type.text() != local && type.text() != "full_attention") {
    type.refuse(fmt::format("only full_attention and {} are supported", local), ErrorKind::unsupported);
  }
  return type.text() == local;
}

LayerBuilder uniform_mlp(Blueprint& blueprint, const ModelConfig& config) {
  MlpShape shape = mlp_shape(config, "intermediate_size");
  shape.bias = config.json["mlp_bias"].flag_or(false);
  return [&blueprint, shape](const std::string& block, int64_t) {
    return std::make_unique<GatedMlp>(blueprint, block + ".mlp", shape, blueprint.all_ranks());
  };
}

MlpShape mlp_shape(const ModelConfig& config, std::string_view width) {
  return {config.hidden, config.json[width].integer(1, kLargestWidth), config.json["hidden_act"]};
}

void refuse_if_set(const JsonValue& flag) {
  if (flag.flag_or(false)) flag.refuse("that is not supported in this architecture", ErrorKind::unsupported);
}

bool lists_block(const JsonValue& list, int64_t index) {
  return std::ranges::any_of(list.items(), [&](const JsonValue& item) { return item.integer(0, kMaxLayers) == index; });
}

JsonValue entry_for_block(const JsonValue& list, const ModelConfig& config, int64_t index) {
  const std::vector<JsonValue> entries = list.items();
  if (entries.empty()) return {};
  if (std::ssize(entries) < config.layers)
    list.refuse(fmt::format("expected an entry for each of {} layers", config.layers));
  return entries[index];
}

}  // namespace tilewright
