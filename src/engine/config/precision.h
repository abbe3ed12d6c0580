#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "core/dtype.h"
#include "engine/weights/weight_source.h"
#include "support/json/value.h"

namespace tilewright {

// What a user may ask for, beyond config.json.
struct PrecisionOptions {
  std::optional<DType> dtype;
  bool fp8_weights = false;  // quantises a 16-bit checkpoint at load
  bool fp8_cache = false;
  std::optional<DType> cache_dtype;  // if a 16-bit one was named
};

// Makers differ in which of these they quantise unless told otherwise.
enum class ModuleKind { projection, router, head };

// The types in which a model is held.
class Precision {
 public:
  // `config` is the whole of config.json, and `text` the part that describes the language model. Throws `unsupported`
  // for any quantisation but block FP8.
  Precision(const JsonValue& config, const JsonValue& text, const PrecisionOptions& options);

  // Of activations, and of all that isn't FP8: fp16 for an fp16 checkpoint, or else bf16.
  DType dtype() const { return dtype_; }
  bool has_quantized_weights() const { return fp8_weights_; }
  bool has_fp8_cache() const { return fp8_cache_; }

  // A matrix of `module`, with the formats in which that module is stored and held.
  WeightSource applied_to(WeightSource source, std::string_view module, ModuleKind kind = ModuleKind::projection) const;

 private:
  void read_quantization(const JsonValue& json);
  bool is_exempt(std::string_view module) const;

  DType dtype_;
  bool fp8_weights_, fp8_cache_;
  int64_t stored_block_ = 0;
  std::set<std::string, std::less<>> exempt_;
};

// The block size of GEMMs with these FP8 sources, or zero if none is FP8. Where a rank's shard cuts a stored block,
// this is a smaller one, at which the scales are repeated. The sources come from `upcast_if_unaligned`.
int64_t fp8_block_for(std::span<const WeightSource> sources);
// A rank's shard of a weight, upcast to 16 bits if it would cut even the smallest FP8 block.
WeightSource upcast_if_unaligned(const WeightSource& source);

}  // namespace tilewright
