#include "engine/models/model.h"

#include <array>

#include "core/strings.h"

namespace tilewright {
namespace {

constexpr std::string_view kLlama4Defaults = R"({
    "rope_theta": 500000, "rms_norm_eps": 1e-5, "max_position_embeddings": 131072, "head_dim": 128,
    "use_qk_norm": true, "no_rope_layer_interval": 4, "attention_chunk_size": 8192,
    "attn_temperature_tuning": true, "floor_scale": 8192, "attn_scale": 0.1})";

constexpr std::array kFamilies = {
    Family{"llama", "LlamaForCausalLM", build_llama},
    Family{"llama4", "Llama4ForConditionalGeneration", build_llama4, kLlama4Defaults},
    Family{"llama4_text", "Llama4ForCausalLM", build_llama4_text, kLlama4Defaults},
    Family{"mistral", "MistralForCausalLM", build_mistral,
           R"({"max_position_embeddings": 131072, "sliding_window": 4096})"},
    Family{"mixtral", "MixtralForCausalLM", build_mixtral,
           R"({"max_position_embeddings": 131072, "rope_theta": 1e6, "rms_norm_eps": 1e-5})"},
    Family{"qwen2", "Qwen2ForCausalLM", build_qwen2, R"({"max_position_embeddings": 32768, "sliding_window": 4096})"},
    Family{"qwen3", "Qwen3ForCausalLM", build_qwen3,
           R"({"max_position_embeddings": 32768, "sliding_window": 4096, "head_dim": 128})"},
    Family{"qwen3_moe", "Qwen3MoeForCausalLM", build_qwen3_moe,
           R"({"max_position_embeddings": 32768, "sliding_window": 4096})"},
    Family{"deepseek_v2", "DeepseekV2ForCausalLM", build_deepseek_v2,
           R"({"q_lora_rank": 1536, "n_shared_experts": 2, "routed_scaling_factor": 1})"},
    Family{"deepseek_v3", "DeepseekV3ForCausalLM", build_deepseek_v3,
           R"({"max_position_embeddings": 4096, "q_lora_rank": 1536, "n_shared_experts": 1, "first_k_dense_replace": 3,
               "routed_scaling_factor": 2.5, "norm_topk_prob": true, "n_group": 8, "topk_group": 4})"},
};

const Family& family_of(const JsonValue& config) {
  // The architecture comes first, since a classifier has the model_type of its language model.
  const auto architectures = config["architectures"].items();
  const JsonValue name = architectures.empty() ? config["model_type"] : architectures.front();
  const std::string wanted = to_lower(name.text());
  std::vector<std::string> supported;
  for (const Family& family : kFamilies) {
    if (wanted == family.model_type || wanted == to_lower(family.architecture)) return family;
    supported.push_back(fmt::format("{} ({})", family.architecture, family.model_type));
  }
  name.refuse("the supported architectures are " + join(supported, ", "), ErrorKind::unsupported);
}

void add_end_tokens(const JsonValue& config, std::vector<TokenId>& tokens) {
  const JsonValue ids = config["eos_token_id"];
  if (!ids) return;
  for (const JsonValue& id : ids.is_list() ? ids.items() : std::vector{ids}) {
    tokens.push_back(static_cast<TokenId>(id.integer(-1, kLargestSize)));
  }
}

}  // namespace

ModelConfig ModelConfig::read(ModelFiles& files, const PrecisionOptions& options) {
  const JsonValue whole = JsonValue::read(files.require("config.json"));
  const Family& family = family_of(whole);
  const JsonValue json = whole["text_config"].or_else(whole).with_defaults(family.defaults);
  return {.whole = whole,
          .json = json,
          .family = &family,
          .precision = Precision(whole, json, options),
          .vocabulary = json["vocab_size"].integer(1, kLargestWidth),
          .context = json["max_position_embeddings"].integer_or(2048, 2, kLargestSize),
          .layers = json["num_hidden_layers"].integer(1, kMostLayers),
          .hidden = json["hidden_size"].integer(1, kLargestWidth),
          .epsilon = static_cast<float>(json["rms_norm_eps"].positive_or(1e-6))};
}

std::vector<TokenId> read_end_tokens(ModelFiles& files, const ModelConfig& config) {
  std::vector<TokenId> tokens;
  add_end_tokens(config.whole, tokens);
  add_end_tokens(config.whole["text_config"], tokens);
  if (const auto path = files.find_optional("generation_config.json")) add_end_tokens(JsonValue::read(*path), tokens);
  return tokens;
}

}  // namespace tilewright
