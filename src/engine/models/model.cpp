#include "engine/models/model.h"

#include <array>

#include "core/strings.h"

namespace tilewright {
namespace {

constexpr std::array kFamilies = {
    Family{"llama", "LlamaForCausalLM", build_llama},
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

DType dtype_of(const JsonValue& config) {
  const JsonValue dtype = config["dtype"].or_else(config["torch_dtype"]);
  const std::string name = dtype.text_or("bfloat16");
  if (name == "float16") return DType::fp16;
  if (name == "bfloat16" || name == "float32") return DType::bf16;
  dtype.refuse("only bfloat16, float16 and float32 are supported", ErrorKind::unsupported);
}

void add_end_tokens(const JsonValue& config, std::vector<TokenId>& tokens) {
  const JsonValue ids = config["eos_token_id"];
  if (!ids) return;
  for (const JsonValue& id : ids.is_list() ? ids.items() : std::vector{ids}) {
    tokens.push_back(static_cast<TokenId>(id.integer(-1, kLargestSize)));
  }
}

}  // namespace

ModelConfig ModelConfig::read(ModelFiles& files) {
  const JsonValue json = JsonValue::read(files.require("config.json"));
  const Family& family = family_of(json);
  if (const JsonValue quantization = json["quantization_config"]) {
    const JsonValue method = quantization["quant_method"];
    (method ? method : quantization).refuse("quantised checkpoints are not supported", ErrorKind::unsupported);
  }
  return {.json = json,
          .family = &family,
          .dtype = dtype_of(json),
          .vocabulary = json["vocab_size"].integer(1, kLargestWidth),
          .context = json["max_position_embeddings"].integer_or(2048, 2, kLargestSize)};
}

std::vector<TokenId> read_end_tokens(ModelFiles& files, const ModelConfig& config) {
  std::vector<TokenId> tokens;
  add_end_tokens(config.json, tokens);
  if (const auto path = files.find_optional("generation_config.json")) add_end_tokens(JsonValue::read(*path), tokens);
  return tokens;
}

}  // namespace tilewright
