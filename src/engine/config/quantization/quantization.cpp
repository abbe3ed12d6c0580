#include "engine/config/quantization/quantization.h"

#include <algorithm>
#include <array>
#include <utility>

#include "plan/weight_formats.h"
#include "support/strings.h"
#include "templates/formats/packed_layout.h"

namespace tilewright {
namespace {

struct Maker {
  std::string_view names;  // its `quant_method`, then what else vLLM and SGLang call it
  QuantizationReader* read;

  std::string_view method() const { return names.substr(0, names.find(' ')); }
  bool is_called(std::string_view name) const { return std::ranges::count(split(names, ' '), name) != 0; }
};

constexpr std::array kMakers = {
    Maker{"fp8", read_fp8},
    Maker{"awq awq_marlin auto_awq marlin moe_wna16", read_awq},
    Maker{"gptq gptq_marlin auto_gptq marlin moe_wna16", read_gptq},
    Maker{"compressed-tensors compressed_tensors", read_compressed_tensors},
    Maker{"modelopt modelopt_fp8 modelopt_fp4 modelopt_mixed", read_modelopt},
    Maker{"mxfp4 gpt_oss_mxfp4", read_mxfp4},
};

const Maker& maker_of(const JsonValue& json) {
  const JsonValue method = json["quant_method"];
  // Some writers name no method.
  const std::string name =
      to_lower(method.text_or(json["quant_algo"] || json["kv_cache_quant_algo"] ? "modelopt" : ""));
  // In a checkpoint, a name like marlin would mean another packing.
  const auto* found = std::ranges::find(kMakers, name.starts_with("modelopt") ? "modelopt" : name, &Maker::method);
  if (found != kMakers.end()) return *found;
  std::vector<std::string_view> methods(kMakers.size());
  std::ranges::transform(kMakers, methods.begin(), &Maker::method);
  const std::string reason = "the supported methods are " + join(methods, ", ");
  for (const auto& [key, kind] : {std::pair{"load_in_4bit", "bitsandbytes quantisation"},
                                  {"load_in_8bit", "bitsandbytes quantisation"},
                                  {"bits", "integer quantisation with no quant_method, such as MLX's"}}) {
    const JsonValue sign = json[key];
    if (method || !(sign.is_number() || sign.flag_or(false))) continue;
    sign.refuse(fmt::format("that is {}, and {}", kind, reason), ErrorKind::unsupported);
  }
  method.refuse(reason, ErrorKind::unsupported);
}

}  // namespace

Quantization Quantization::read(const JsonValue& json) {
  const Maker& maker = maker_of(json);
  Quantization quantization = maker.read(json);
  quantization.maker = maker.method();
  return quantization;
}

std::vector<std::string_view> Quantization::maker_names() {
  std::vector<std::string_view> names;
  for (const Maker& maker : kMakers) {
    for (const std::string_view name : split(maker.names, ' ')) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

bool Quantization::is_by(std::string_view name) const {
  return std::ranges::any_of(kMakers, [&](const Maker& row) { return row.method() == maker && row.is_called(name); });
}

Scheme Quantization::scheme_of(std::string_view module, ModuleSet::Clock::time_point deadline) const {
  if (targets && !targets->contains(module, deadline)) return {};
  const auto rule = std::ranges::find_if(rules, [&](const Rule& r) { return r.modules.contains(module, deadline); });
  return rule != rules.end() ? rule->scheme : otherwise;
}

std::vector<Scheme> Quantization::schemes() const {
  std::vector<Scheme> all{otherwise};
  for (const Rule& rule : rules) all.push_back(rule.scheme);
  std::erase_if(all, [](const Scheme& scheme) { return scheme.stored.is_plain(); });
  return all;
}

std::string word_of(const JsonValue& value, std::initializer_list<std::string_view> words) {
  std::string word = to_lower(value.text_or(std::string(*words.begin())));
  if (std::ranges::count(words, word) != 0) return word;
  value.refuse(fmt::format("only {} {} supported", join(std::vector(words), ", "), words.size() == 1 ? "is" : "are"),
               ErrorKind::unsupported);
}

tw::Format format_named(std::string_view name) { return find_weight_format(name)->format; }

tw::Format block_fp8_of(const JsonValue& size) {
  constexpr int64_t kSmallestBlock = 32;
  const auto side = [&](size_t i) { return size.item(i).integer(1, INT32_MAX); };
  if (size.size() != 2 || side(0) != side(1) || side(0) % kSmallestBlock != 0) {
    size.refuse("FP8 is supported only in square blocks, such as [128, 128], whose side is a multiple of 32",
                ErrorKind::unsupported);
  }
  return block_fp8(static_cast<int>(side(0)));
}

tw::Format int4_of(const JsonValue& bits, const JsonValue& group, bool zeros) {
  if (bits.number() != 4) bits.refuse("only integers of 4 bits are supported", ErrorKind::unsupported);
  const int64_t size = group.integer_or(-1, -1, INT32_MAX);
  if (size != -1 && (size == 0 || size % tw::kMinPackedGroup != 0)) {
    group.refuse(fmt::format("only multiples of {} are supported, and -1 for a whole row", tw::kMinPackedGroup),
                 ErrorKind::unsupported);
  }
  tw::Format format = format_named("int4");
  format.granularity = size == -1 ? tw::Granularity::row : tw::Granularity::group;
  format.group = static_cast<int>(std::max<int64_t>(size, 0));
  format.zeros = zeros;
  return format;
}

void read_cache_scheme(const JsonValue& scheme, Quantization& quantization) {
  if (!scheme) return;
  // Each key is read, whatever the others say, since a 16-bit cache may take its place.
  const std::array is_ours{scheme["type"].text_or("int") == "float",
                           scheme["num_bits"].number_or(8) == 8,
                           scheme["strategy"].text_or("tensor") == "tensor",
                           scheme["symmetric"].flag_or(true),
                           !scheme["group_size"],
                           !scheme["dynamic"] || scheme["dynamic"].dump() == "false"};
  scheme.ignore({"scale_dtype", "zp_dtype"});
  quantization.has_fp8_cache = std::ranges::count(is_ours, false) == 0;
  if (!quantization.has_fp8_cache) quantization.other_cache = scheme;
}

}  // namespace tilewright
