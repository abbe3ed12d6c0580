#include "engine/layers/attention.h"
#include "engine/layers/basic.h"
#include "engine/layers/rotary.h"
#include "engine/models/model.h"

namespace tilewright {
namespace {

struct LlamaConfig {
  explicit LlamaConfig(const ModelConfig& config)
      : json(config.json),
        vocabulary(config.vocabulary),
        layers(json["num_hidden_layers"].integer(1, kMostLayers)),
        hidden(json["hidden_size"].integer(1, kLargestWidth)),
        inter(json["intermediate_size"].integer(1, kLargestWidth)),
        epsilon(static_cast<float>(json["rms_norm_eps"].positive_or(1e-6))),
        tied(json["tie_word_embeddings"].flag_or(false)) {
    const int64_t heads = json["num_attention_heads"].integer(1, kMostHeads);
    shape = {heads, json["num_key_value_heads"].integer_or(heads, 1, heads),
             json["head_dim"].integer_or(hidden / heads, 1, kLargestHead)};
    if (heads % shape.kv_heads != 0) json["num_key_value_heads"].refuse("it must divide num_attention_heads");
    for (const char* feature : {"attention_bias", "mlp_bias", "rope_interleaved"}) {
      if (json[feature].flag_or(false)) json[feature].refuse("that is not supported", ErrorKind::unsupported);
    }
  }

  JsonValue json;
  int64_t vocabulary, layers, hidden, inter;
  float epsilon;
  bool tied;
  HeadShape shape{};
};

struct Block {
  Block(Blueprint& blueprint, const LlamaConfig& config, const std::string& module, const Tensor& rotary)
      : attention_norm(blueprint, module + ".input_layernorm", config.hidden, config.epsilon),
        attention(blueprint, module + ".self_attn", config.hidden, config.shape, rotary),
        mlp_norm(blueprint, module + ".post_attention_layernorm", config.hidden, config.epsilon),
        mlp(blueprint, module + ".mlp", config.hidden, config.inter, config.json["hidden_act"]) {}

  ResidualNorm attention_norm;
  SelfAttention attention;
  ResidualNorm mlp_norm;
  GatedMlp mlp;
};

class Llama : public Model {
 public:
  Llama(Blueprint& blueprint, const LlamaConfig& config)
      : embedding_(blueprint, "model.embed_tokens", config.vocabulary, config.hidden),
        norm_(blueprint, "model.norm", config.hidden, config.epsilon),
        head_(blueprint, config.tied ? "model.embed_tokens" : "lm_head", config.vocabulary, config.hidden) {
    const Tensor& rotary = rotary_table(blueprint, config.json, config.shape.head_dim);
    for (int64_t layer = 0; layer < config.layers; ++layer) {
      blocks_.emplace_back(blueprint, config, fmt::format("model.layers.{}", layer), rotary);
    }
  }

  Tensor forward(const Step& step) const override {
    const Tensor x = embedding_(step);
    for (const Block& block : blocks_) {
      block.attention_norm(step, x);
      block.attention(step, x);
      block.mlp_norm(step, x);
      block.mlp(step, x);
    }
    norm_(step, x);
    return head_(step, x);
  }

 private:
  Embedding embedding_;
  std::vector<Block> blocks_;
  ResidualNorm norm_;
  LogitsHead head_;
};

}  // namespace

std::unique_ptr<Model> build_llama(Blueprint& blueprint, const ModelConfig& config) {
  return std::make_unique<Llama>(blueprint, LlamaConfig(config));
}

}  // namespace tilewright
