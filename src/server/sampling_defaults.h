#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "engine/schedule/request.h"
#include "hub/model_files.h"
#include "support/json/value.h"

namespace tilewright::server {

// As in OpenAI's API.
constexpr SamplingParams kPlainSampling{.temperature = 1};

struct GenerationDefaults {
  SamplingParams sampling = kPlainSampling;  // where a request is silent
  std::optional<int64_t> max_new_tokens;     // no answer is longer, whatever its request says
  std::vector<TokenId> end_tokens;           // beside the model's own
};

// Where those come from: --generation-config and --override-generation-config.
class DefaultsSource {
 public:
  // All three throw `invalid_input`, as for a value that no request could have.
  // SGLang's word or vLLM's for the model's own file or for none, or else a folder that holds such a file.
  void set_source(const std::string& given);
  void set_overrides(const std::string& json);
  // Of the model's own file, only the five settings count that both vLLM and SGLang take.
  GenerationDefaults read(ModelFiles& files) const;

 private:
  bool uses_models_file_ = true;
  JsonValue other_file_, overrides_;
};

// Like "temperature 0.6, top_p 0.95". Empty if nothing differs from kPlainSampling.
std::string describe_defaults(const GenerationDefaults& defaults);

// Seeds for the requests that bring none. Safe on any thread.
class Seeds {
 public:
  explicit Seeds(uint64_t first = std::random_device()()) : generator_(first) {}

  int64_t next() {
    const std::scoped_lock lock(mutex_);
    return static_cast<int64_t>(generator_());
  }

 private:
  std::mutex mutex_;
  std::mt19937_64 generator_;
};

}  // namespace tilewright::server
