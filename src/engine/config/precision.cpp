#include "engine/config/precision.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/weight_formats.h"
#include "engine/config/parallelism.h"
#include "support/strings.h"

namespace tilewright {
namespace {

constexpr int64_t kLargestBlock = 128;
constexpr int64_t kSmallestBlock = 32;

DType dtype_of(const JsonValue& config, const JsonValue& text) {
  const JsonValue dtype =
      text["dtype"].or_else(text["torch_dtype"]).or_else(config["dtype"]).or_else(config["torch_dtype"]);
  const std::string name = dtype.text_or("bfloat16");
  if (name == "float16") return DType::fp16;
  if (name == "bfloat16" || name == "float32") return DType::bf16;
  dtype.refuse("only bfloat16, float16 and float32 are supported", ErrorKind::unsupported);
}

void require_text(const JsonValue& value, const std::string& expected) {
  if (value.text_or(expected) != expected) value.refuse("only " + expected + " is supported", ErrorKind::unsupported);
}

void require_fp8_method(const JsonValue& quantization) {
  constexpr std::string_view kReason = "the only supported quantisation is block fp8";
  const JsonValue method = quantization["quant_method"];
  if (to_lower(method.text_or("")) == "fp8") return;
  // Some writers name no method.
  for (const auto& [key, format] : {std::pair{"load_in_4bit", "bitsandbytes"},
                                    {"load_in_8bit", "bitsandbytes"},
                                    {"quant_algo", "ModelOpt"},
                                    {"bits", "integer"}}) {
    const JsonValue sign = quantization[key];
    const bool is_set = sign.is_text() || sign.is_number() || sign.flag_or(false);
    if (!method && is_set)
      sign.refuse(fmt::format("that is {} quantisation, and {}", format, kReason), ErrorKind::unsupported);
  }
  method.refuse(kReason, ErrorKind::unsupported);
}

int64_t block_of(const JsonValue& size) {
  if (!size) {
    size.refuse("FP8 with per-tensor or per-channel scales is not supported, only block FP8", ErrorKind::unsupported);
  }
  const std::vector<JsonValue> sides = size.items();
  const auto side = [&](size_t i) { return sides[i].integer(1, INT32_MAX); };
  if (sides.size() != 2 || side(0) != side(1) || side(0) % kSmallestBlock != 0) {
    size.refuse("FP8 is supported only in square blocks, such as [128, 128], whose side is a multiple of 32",
                ErrorKind::unsupported);
  }
  return side(0);
}

// The largest block that a rank's shard of one dimension doesn't cut, or zero if there is none. Shards are equal, so
// every rank gets the same.
int64_t uncut_block(Range part, int64_t extent, int64_t stored_block) {
  if (part.count == extent) return kLargestBlock;
  if (part.count % kSmallestBlock == 0) return std::gcd(part.count, kLargestBlock);
  // Each such shard lies within one stored block.
  return stored_block % part.count == 0 ? kLargestBlock : 0;
}

int64_t uncut_block(const WeightSource& source) {
  // What is quantised at load gets blocks of its own, wherever it begins.
  if (!source.fp8() || source.stored_block() == 0) return kLargestBlock;
  const WeightSource stored = source.transposed ? source.transpose() : source;
  return std::min({std::gcd(kLargestBlock, source.stored_block()),
                   uncut_block(stored.rows, stored.stored_rows(), source.stored_block()),
                   uncut_block(stored.columns, stored.stored_columns(), source.stored_block())});
}

}  // namespace

Precision::Precision(const JsonValue& config, const JsonValue& text, const PrecisionOptions& options)
    : dtype_(options.dtype ? *options.dtype : dtype_of(config, text)),
      fp8_weights_(options.fp8_weights),
      fp8_cache_(options.fp8_cache) {
  // --dtype takes their place.
  for (const JsonValue& part : {config, text}) part.ignore({"dtype", "torch_dtype"});
  if (options.cache_dtype.value_or(dtype_) != dtype_) {
    fail(ErrorKind::unsupported,
         "--kv-cache-dtype is {} but the model computes in {}, and a 16-bit cache has the model's type; --dtype sets "
         "both",
         name_of(*options.cache_dtype), name_of(dtype_));
  }
  // The second key is that of older compressed-tensors checkpoints.
  const JsonValue json =
      config["quantization_config"].or_same(text["quantization_config"]).or_same(config["compression_config"]);
  if (json) read_quantization(json);
}

void Precision::read_quantization(const JsonValue& json) {
  require_fp8_method(json);
  stored_block_ = block_of(json["weight_block_size"]);
  require_text(json["fmt"], "e4m3");
  require_text(json["activation_scheme"], "dynamic");
  // With ue8m0, the activations' scales are powers of two, which `moe` cannot make.
  require_text(json["scale_fmt"], "float");
  fp8_weights_ = true;
  for (const char* key : {"modules_to_not_convert", "ignored_layers"}) {
    for (const JsonValue& module : json[key].items()) exempt_.insert(module.text());
  }
}

// An entry names whole parts of a module's path: its start, as in model.layers.0, or its end, as in o_proj.
bool Precision::is_exempt(std::string_view module) const {
  for (size_t dot = module.find('.'); dot != std::string_view::npos; dot = module.find('.', dot + 1)) {
    if (exempt_.contains(module.substr(0, dot)) || exempt_.contains(module.substr(dot + 1))) return true;
  }
  return exempt_.contains(module);
}

WeightSource Precision::applied_to(WeightSource source, std::string_view module, ModuleKind kind) const {
  if (!fp8_weights_ || kind != ModuleKind::projection || is_exempt(module)) return source;
  if (stored_block_ != 0) source.stored = {Container::fp8_scale_inv, block_fp8(static_cast<int>(stored_block_))};
  source.held = {stored_block_ != 0 ? source.stored.format : block_fp8(kLargestBlock), {tw::Granularity::group}};
  return source;
}

int64_t fp8_block_for(std::span<const WeightSource> sources) {
  if (std::ranges::none_of(sources, &WeightSource::fp8)) return 0;
  int64_t block = kLargestBlock;
  for (const WeightSource& source : sources) block = std::min(block, uncut_block(source));
  return block;
}

WeightSource upcast_if_unaligned(const WeightSource& source) {
  return uncut_block(source) == 0 ? source.upcast() : source;
}

}  // namespace tilewright
