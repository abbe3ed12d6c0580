#pragma once

#include <vector>

#include "core/problem.h"
#include "engine/schedule/request.h"
#include "support/json/value.h"

// The parts of a request as JSON spells them, in a file of prompts and over HTTP. Types are checked here, and ranges by
// check_request.
namespace tilewright {

// What to say of Finish::error.
constexpr std::string_view kLogitsNotFinite =
    "the model's logits are not finite: its weights are damaged, or they overflow its dtype";

std::vector<TokenId> read_token_ids(const JsonValue& list, int64_t largest = kLargestSize);

// Reads what a generation_config.json has too: temperature, top_k, top_p, min_p and repetition_penalty. What `object`
// leaves out keeps its value.
void read_model_sampling(const JsonValue& object, Sampling& sampling);
// Reads those, the other two penalties, logit_bias and ignore_eos.
void read_sampling(const JsonValue& object, Request& request);

}  // namespace tilewright
