// GPTQ and AWQ. GPTQModel and transformers write both, with the same keys.

#include "engine/config/quantization/quantization.h"

namespace tilewright {
namespace {

// `own` has the keys that a rule of `dynamic` changes.
Scheme scheme_of(const JsonValue& json, const JsonValue& own, Container container, bool zeros) {
  const auto value = [&](const char* key) { return own[key].or_else(json[key]); };
  const JsonValue group = value("group_size").or_else(json["q_group_size"]);
  if (!group) group.refuse("expected the size of a group, or -1 for a whole row");
  const tw::Format format = int4_of(value("bits").or_else(json["w_bit"]), group, zeros);
  // Within a single group, the order changes nothing.
  if (value("desc_act").flag_or(false) && format.group != 0) {
    value("desc_act").refuse("activation ordering across groups is not supported", ErrorKind::unsupported);
  }
  return {{container, format}};
}

ModuleSet listed_in_block(const JsonValue& lists) {
  ModuleSet modules;
  bool lists_experts = false;
  for (const JsonValue& list : lists.items()) {
    for (const JsonValue& entry : list.is_list() ? list.items() : std::vector{list}) {
      modules.add_path(entry.text());
      lists_experts |= entry.text().find("experts") != std::string::npos;
      if (entry.text().ends_with("experts")) modules.add_substring(entry.text() + ".", entry);
    }
  }
  // To vLLM, a list without experts says nothing of them.
  if (!lists_experts) modules.add_substring(".experts.", lists);
  return modules;
}

Quantization read_integers(const JsonValue& json, Container container) {
  word_of(json["pack_dtype"], {"int32"});
  const JsonValue dynamic = json["dynamic"];
  const std::vector<std::string> patterns = dynamic ? dynamic.keys() : std::vector<std::string>();
  // Symmetric modules store zero points too, so reading them is right for all.
  const auto is_asymmetric = [](const JsonValue& keys) { return keys.is_object() && !keys["sym"].flag_or(true); };
  bool zeros = is_asymmetric(json) || container == Container::awq;
  for (const std::string& pattern : patterns) zeros |= is_asymmetric(dynamic[pattern]);

  // The modules to leave alone come first, as GPTQModel sorts them.
  Quantization quantization{.rules = {{}},
                            .otherwise = scheme_of(json, json, container, zeros),
                            .covers_head = json["lm_head"].flag_or(false)};
  for (const JsonValue& entry : json["modules_to_not_convert"].items()) {
    quantization.rules.front().modules.add_substring(entry.text(), entry);
  }
  for (const std::string& pattern : patterns) {
    const JsonValue own = dynamic[pattern];
    if (pattern.starts_with("-:")) {
      quantization.rules.front().modules.add_regex(pattern.substr(2), own);
      continue;
    }
    ModuleSet::check_count(quantization.rules.size(), own);
    quantization.rules.push_back({{}, scheme_of(json, own, container, zeros)});
    quantization.rules.back().modules.add_regex(pattern.substr(pattern.starts_with("+:") ? 2 : 0), own);
  }
  if (const JsonValue lists = json["modules_in_block_to_quantize"]; !lists.items().empty()) {
    quantization.targets = listed_in_block(lists);
    quantization.targets->add_path("lm_head");
  }
  return quantization;
}

}  // namespace

Quantization read_gptq(const JsonValue& json) {
  word_of(json["method"], {"gptq"});
  json.ignore({"backend"});
  if (const JsonValue marlin = json["is_marlin_format"]; marlin.flag_or(false)) {
    marlin.refuse("Marlin's packing is not supported", ErrorKind::unsupported);
  }
  const bool is_v2 = word_of(json["checkpoint_format"].or_same(json["format"]), {"gptq", "gptq_v2"}) == "gptq_v2";
  return read_integers(json, is_v2 ? Container::gptq_v2 : Container::gptq);
}

Quantization read_awq(const JsonValue& json) {
  word_of(json["method"], {"awq"});
  for (const char* key : {"version", "format", "checkpoint_format"}) word_of(json[key], {"gemm"});
  if (const JsonValue backend = json["backend"]; backend.text_or("") == "llm-awq") {
    backend.refuse("only AutoAWQ's gemm packing is supported", ErrorKind::unsupported);
  }
  if (const JsonValue zeros = json["zero_point"]; !zeros.flag_or(true)) {
    zeros.refuse("AWQ is supported only with zero points", ErrorKind::unsupported);
  }
  return read_integers(json, Container::awq);
}

}  // namespace tilewright
