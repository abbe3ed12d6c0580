#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/config/quantization/module_set.h"
#include "engine/weights/stored_format.h"
#include "support/json/value.h"

namespace tilewright {

// How some of a checkpoint's modules are quantised. By default, they aren't.
struct Scheme {
  StoredFormat stored;
  InputFormat inputs;

  // No GEMM takes FP8 weights with 16-bit inputs, so those are dequantised at load.
  DeviceFormat held() const {
    const DeviceFormat as_stored{stored.format, inputs};
    return as_stored.is_fp8() && inputs.granularity == tw::Granularity::none ? DeviceFormat{} : as_stored;
  }
};

// What a checkpoint says of its quantisation, in no maker's words.
struct Quantization {
  struct Rule {
    ModuleSet modules;
    Scheme scheme;
  };

  // From `quantization_config`, or the `quantization` of hf_quant_config.json. Throws `unsupported` for what no kernel
  // takes, and leaves unread the keys that it doesn't know.
  static Quantization read(const JsonValue& json);
  // The values of --quantization that mean a maker.
  static std::vector<std::string_view> maker_names();

  Scheme scheme_of(std::string_view module, ModuleSet::Clock::time_point deadline) const;
  // Those that modules may have, but for the plain one.
  std::vector<Scheme> schemes() const;
  // Whether that value of --quantization, as vLLM spells it, means this maker.
  bool is_by(std::string_view name) const;

  std::string_view maker;
  std::optional<ModuleSet> targets;  // if only these are quantised
  std::vector<Rule> rules;           // the first that has a module decides
  Scheme otherwise;
  bool covers_head = false;
  bool has_fp8_cache = false;  // its KV scales are meant for one
  JsonValue other_cache;       // the key that asks for a kind of KV cache that the engine lacks
};

// A file for each maker, and a row in quantization.cpp.
using QuantizationReader = Quantization(const JsonValue& json);
QuantizationReader read_fp8, read_mxfp4, read_awq, read_gptq, read_compressed_tensors, read_modelopt;

// What the readers share. Each of these refuses what the engine doesn't take.

// One of `words`, whatever its case. An absent value is the first.
std::string word_of(const JsonValue& value, std::initializer_list<std::string_view> words);
tw::Format format_named(std::string_view name);
// `size` is like [128, 128].
tw::Format block_fp8_of(const JsonValue& size);
// A `group` of -1 is a whole row.
tw::Format int4_of(const JsonValue& bits, const JsonValue& group, bool zeros);
// `scheme` is like {"type": "float", "num_bits": 8}.
void read_cache_scheme(const JsonValue& scheme, Quantization& quantization);

}  // namespace tilewright
