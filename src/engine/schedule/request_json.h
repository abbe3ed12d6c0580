#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "core/problem.h"
#include "engine/schedule/request.h"
#include "support/json/value.h"

// The parts of a request as JSON spells them, in a file of prompts and over HTTP. Types are checked here, and ranges by
// check_request.
namespace tilewright {

// What to say of FinishReason::error.
constexpr std::string_view kLogitsNotFinite =
    "the model's logits are not finite: its weights are damaged, or they overflow its dtype";

std::vector<TokenId> read_token_ids(const JsonValue& list, int64_t largest = kLargestSize);

// Reads what a generation_config.json has too: temperature, top_k, top_p, min_p and repetition_penalty. What `object`
// leaves out keeps its value.
void read_model_sampling(const JsonValue& object, SamplingParams& sampling);
inline constexpr auto kSamplingFields =
    std::to_array<std::string_view>({"temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty",
                                     "frequency_penalty", "logit_bias", "ignore_eos"});
// Reads kSamplingFields.
void read_sampling(const JsonValue& object, Request& request);

}  // namespace tilewright
