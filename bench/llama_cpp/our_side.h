#pragma once

#include <memory>
#include <string>

#include "bench/llama_cpp/side.h"
#include "engine/models/model.h"
#include "plan/runtime.h"

namespace tilewright::beside {

// A model for the engine on `cpu`.
class OurModel {
 public:
  OurModel(const std::string& name, const PrecisionOptions& precision)
      : files_(name), config_(ModelConfig::read(files_, precision)) {}

  const DeviceInfo& device() const { return runtime_.info(); }
  int64_t vocabulary() const { return config_.vocabulary; }
  Tokens encode(std::string_view text);

  // It samples greedily, and caches no prefixes.
  std::unique_ptr<Side> open(int streams, int context);
  // As LlamaSide::logits.
  std::vector<float> logits(const Tokens& prompt, const Tokens& forced);

  // What the weights take, and the pages of the KV cache that hold this many tokens of each stream.
  int64_t weight_bytes() const;
  int64_t cache_bytes(int streams, int context) const;

 private:
  Runtime runtime_{"cpu"};
  ModelFiles files_;
  ModelConfig config_;
};

}  // namespace tilewright::beside
