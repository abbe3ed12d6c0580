// The methods of transformers' own: fp8, which DeepSeek and AutoFP8 write too, and gpt-oss's mxfp4.

#include "engine/config/quantization/quantization.h"

namespace tilewright {
namespace {

// transformers takes every entry for a regular expression, so that its mlp.gate has mlp.gate_proj too. The makers of
// checkpoints, and vLLM, mean whole names.
Quantization::Rule left_alone(const JsonValue& json) {
  ModuleSet modules;
  for (const char* key : {"modules_to_not_convert", "ignored_layers"}) {
    for (const JsonValue& entry : json[key].items()) {
      if (entry.text().find_first_of("*+?\\[(|^$") == std::string::npos) {
        modules.add_path(entry.text());
      } else {
        modules.add_regex(entry.text(), entry);
      }
    }
  }
  return {modules};
}

}  // namespace

Quantization read_fp8(const JsonValue& json) {
  using enum tw::Granularity;
  word_of(json["fmt"], {"e4m3", "float8_e4m3fn"});
  const bool pow2 = word_of(json["scale_fmt"], {"float", "ue8m0"}) == "ue8m0";
  // As in vLLM, it takes --kv-cache-dtype to use the scales that this announces.
  word_of(json["kv_cache_scheme"], {"static"});
  Scheme scheme{{Container::fp8_weight_scale, format_named("fp8_tensor")}, {row, false, pow2}};
  if (const JsonValue size = json["weight_block_size"]) {
    word_of(json["activation_scheme"], {"dynamic"});
    scheme = {{Container::fp8_scale_inv, block_fp8_of(size)}, {group, false, pow2}};
  } else if (word_of(json["activation_scheme"], {"dynamic", "static"}) == "static") {
    scheme.inputs = {tensor, true};
  }
  return {.rules = {left_alone(json)}, .otherwise = scheme};
}

Quantization read_mxfp4(const JsonValue& json) {
  ModuleSet experts;
  experts.add_substring(".experts", json);
  return {.targets = experts, .rules = {left_alone(json)}, .otherwise = {{Container::gpt_oss, format_named("mxfp4")}}};
}

}  // namespace tilewright
