#pragma once

#include <string>

#include "engine/schedule/request.h"
#include "hub/model_files.h"

namespace tilewright::server {

// As in OpenAI's API.
constexpr SamplingParams kPlainSampling{.temperature = 1};

// kPlainSampling, with the five settings that both vLLM and SGLang take from the model's generation_config.json.
// Throws `invalid_input` for a value that no request could have.
SamplingParams read_sampling_defaults(ModelFiles& files);

// Like "temperature 0.6, top_p 0.95". Empty for kPlainSampling.
std::string describe_defaults(const SamplingParams& sampling);

}  // namespace tilewright::server
