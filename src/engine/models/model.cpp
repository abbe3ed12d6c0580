#include "engine/models/model.h"

#include <algorithm>
#include <utility>

#include "engine/layers/rotary.h"
#include "engine/models/config_keys.h"
#include "engine/weights/checkpoint.h"
#include "support/strings.h"

namespace tilewright {
namespace {

// Older releases of ModelOpt, AutoGPTQ and AutoAWQ describe their formats in a file of their own, and leave config.json
// as it was.
JsonValue quantization_file(ModelFiles& files) {
  if (const auto path = files.find_optional("hf_quant_config.json")) {
    const JsonValue file = JsonValue::read(*path).tracked("");
    const JsonValue json = file["quantization"].or_else(file);
    return json["quant_algo"] || json["kv_cache_quant_algo"] ? json : JsonValue();
  }
  for (const auto& [name, defaults] : {std::pair{"quantize_config.json", R"({"quant_method": "gptq"})"},
                                       {"quant_config.json", R"({"quant_method": "awq"})"}}) {
    if (const auto path = files.find_optional(name)) return JsonValue::read(*path).with_defaults(defaults).tracked("");
  }
  return {};
}

Precision precision_of(const Family& family, const JsonValue& whole, const JsonValue& text, ModelFiles& files,
                       PrecisionOptions options) {
  if (family.overflows_fp16 && !options.dtype) options.dtype = DType::bf16;
  // The last key is that of older compressed-tensors checkpoints.
  const JsonValue json =
      whole["quantization_config"].or_same(text["quantization_config"]).or_same(whole["compression_config"]);
  if (to_lower(json["quant_method"].text_or("")) == "mxfp4" && family.model_type != "gpt_oss") {
    json["quant_method"].refuse("that method is supported only for gpt-oss", ErrorKind::unsupported);
  }
  const JsonValue other_file = json ? JsonValue() : quantization_file(files);
  Precision precision(whole, text, options, json.or_else(other_file));
  if (other_file) refuse_unknown_keys(other_file, KeysOf::quantization);
  return precision;
}

std::optional<Tokenizer> load_tokenizer(ModelFiles& files) {
  constexpr std::string_view kAdvice = "--skip-tokenizer-init runs the model on token ids alone";
  if (!files.find_optional("tokenizer.json") && !files.find_optional("tiktoken.model")) {
    for (const char* other : {"tokenizer.model", "tekken.json", "vocab.json"}) {
      if (!files.find_optional(other)) continue;
      fail(ErrorKind::unsupported,
           "{} has its tokenizer in {}, which is not read; transformers' save_pretrained writes a tokenizer.json, and "
           "{}",
           files.name(), other, kAdvice);
    }
    return std::nullopt;
  }
  for (const char* file : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}) {
    files.find_optional(file);
  }
  try {
    return Tokenizer::load_folder(files.folder());
  } catch (const Error& error) {
    fail(error.kind(), "{}; {}", error.what(), kAdvice);
  }
}

// Releases of transformers, and the quantisers that use them, have saved one model under each of these names.
void find_language_model(const Checkpoint& checkpoint, ModelConfig& config) {
  for (const TensorNames names : {config.family.names, kLanguageModelInside, kLanguageModelOutside, kTextOnly}) {
    if (checkpoint.find(fmt::format("{}.norm.weight", names.body)) == nullptr) continue;
    const bool is_tied = config.has_tied_head();
    config.family.names = names;
    // transformers saves Kimi K2.5's layers under its vision tower's word for them.
    if (checkpoint.find(config.module("blocks.0.input_layernorm.weight")) != nullptr) {
      config.family.names.layers = "blocks";
    }
    config.embedding_module = config.module("embed_tokens");
    config.head_module = is_tied ? config.embedding_module : std::string(names.head);
    return;
  }
}

void add_eos_tokens(const JsonValue& config, std::vector<TokenId>& tokens) {
  const JsonValue ids = config["eos_token_id"];
  if (!ids) return;
  for (const JsonValue& id : ids.is_list() ? ids.items() : std::vector{ids}) {
    tokens.push_back(static_cast<TokenId>(id.integer(-1, kLargestSize)));
  }
}

}  // namespace

ModelConfig ModelConfig::read(ModelFiles& files, const PrecisionOptions& options, const JsonValue& overrides) {
  const JsonValue stored = JsonValue::read(files.require("config.json"));
  const JsonValue whole =
      (overrides ? stored.overridden_by(overrides) : stored).tracked("; --hf-overrides sets a key in the file's place");
  const Family family = family_of(whole);
  const JsonValue json = whole["text_config"].or_else(whole).with_defaults(family.defaults);
  json.ignore({"architectures", "model_type"});
  const std::string embedding = fmt::format("{}.embed_tokens", family.names.body);
  // A multimodal model may say so in either place.
  const bool is_tied_outside = whole["tie_word_embeddings"].flag_or(false);
  const bool is_tied = json["tie_word_embeddings"].flag_or(false) || is_tied_outside;
  return {.whole = whole,
          .json = json,
          .family = family,
          .precision = precision_of(family, whole, json, files, options),
          .vocabulary = json["vocab_size"].integer(1, kLargestWidth),
          .context = std::max(json["max_position_embeddings"].integer_or(2048, 2, kLargestSize), yarn_context(json)),
          .layers = json["num_hidden_layers"].integer(1, kMaxLayers),
          .hidden = json["hidden_size"].integer(1, kLargestWidth),
          .epsilon = static_cast<float>(json["rms_norm_eps"].positive_or(1e-6)),
          .embedding_module = embedding,
          .head_module = is_tied ? embedding : std::string(family.names.head)};
}

ModelConfig ModelConfig::read_with_tokenizer(ModelFiles& files, const Deployment& deployment) {
  ModelConfig config = read(files, deployment.precision, deployment.config_overrides);
  if (deployment.skips_tokenizer) return config;
  std::optional<ModelFiles> other = other_tokenizer_files(files, deployment);
  config.tokenizer = load_tokenizer(other ? *other : files);
  if (other && !config.tokenizer) {
    fail(ErrorKind::invalid_input, "--tokenizer: {} has no tokenizer.json", other->name());
  }
  return config;
}

std::optional<ModelFiles> other_tokenizer_files(const ModelFiles& model, const Deployment& deployment) {
  const std::string& name = deployment.tokenizer.empty() ? model.name() : deployment.tokenizer;
  if (name == model.name() && deployment.tokenizer_revision.empty()) return std::nullopt;
  try {
    return std::optional<ModelFiles>(std::in_place, name, DownloadProgress(), deployment.tokenizer_revision);
  } catch (const Error& error) {
    fail(error.kind(), "--tokenizer: {}", error.what());
  }
}

ModelConfig with_stored_tensors(ModelConfig config, ModelFiles& files) {
  const Checkpoint checkpoint(files);
  find_language_model(checkpoint, config);
  config.fused_experts.emplace();
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    const bool is_plain = tensor.type_name == "BF16" || tensor.type_name == "F16" || tensor.type_name == "F32";
    if (is_plain && config.precision.is_stored_quantized()) config.precision.leave_alone(name);
    if (name.ends_with(".experts.gate_up_proj") || name.ends_with(".experts.down_proj")) {
      config.fused_experts->emplace(name, tensor.shape);
    }
  }
  if (!config.has_tied_head()) return config;
  const std::string head(config.family.names.head);
  const StoredTensor* stored_head = checkpoint.find(head + ".weight");
  const StoredTensor* stored_embedding = checkpoint.find(config.embedding_module + ".weight");
  if (stored_head == nullptr) return config;
  if (stored_embedding == nullptr) config.embedding_module = head;
  if (stored_embedding == nullptr || !are_identical(*stored_head, *stored_embedding)) config.head_module = head;
  return config;
}

std::unique_ptr<Model> build_model(ModelBuilder& builder, const ModelConfig& config) {
  if (config.whole["text_config"] || config.family.names.body != kTextOnly.body) {
    for (const char* encoder : {"vision_model", "vision_tower", "visual", "multi_modal_projector", "mm_projector",
                                "embed_vision", "audio_tower", "embed_audio"}) {
      builder.skip(fmt::format("{}.", encoder));
      builder.skip(fmt::format("model.{}.", encoder));
    }
  }
  // with_stored_tensors has found it to be a copy.
  if (config.has_tied_head()) builder.skip(fmt::format("{}.weight", config.family.names.head));
  return config.family.build(builder, config);
}

std::vector<TokenId> read_eos_tokens(ModelFiles& files, const ModelConfig& config) {
  std::vector<TokenId> tokens;
  add_eos_tokens(config.whole, tokens);
  add_eos_tokens(config.whole["text_config"], tokens);
  if (const auto path = files.find_optional("generation_config.json")) add_eos_tokens(JsonValue::read(*path), tokens);
  if (config.tokenizer && config.tokenizer->end_token()) tokens.push_back(*config.tokenizer->end_token());
  return tokens;
}

}  // namespace tilewright
