#include "engine/schedule/request.h"

#include <algorithm>
#include <cmath>

#include "support/field_error.h"

namespace tilewright {
namespace {

constexpr ErrorKind kInvalid = ErrorKind::invalid_input;

template <class Value>
[[noreturn]] void refuse(const std::string& field, Value value, std::string_view expected) {
  refuse_field(field, "{} is {}; expected {}", field, value, expected);
}

void check_id(std::string_view holder, TokenId id, int64_t vocabulary) {
  if (id < 0 || id >= vocabulary) {
    fail(kInvalid, "{} has the token id {}, but the model's ids go from 0 to {}", holder, id, vocabulary - 1);
  }
}

void check_range(const std::string& field, float value, float min, float max) {
  if (std::isnan(value) || value < min || value > max) refuse(field, value, fmt::format("{} to {}", min, max));
}

void check_biases(std::vector<LogitBias> biases, int64_t vocabulary) {
  for (const auto& [id, bias] : biases) {
    check_id("logit_bias", id, vocabulary);
    if (std::abs(bias) <= kLargestBias) continue;
    refuse_field("logit_bias", "the logit_bias of token {} is {}; expected {} to {}", id, bias, -kLargestBias,
                 kLargestBias);
  }
  std::ranges::sort(biases, {}, &LogitBias::id);
  if (const auto twice = std::ranges::adjacent_find(biases, {}, &LogitBias::id); twice != biases.end()) {
    fail(kInvalid, "logit_bias has the token id {} twice", twice->id);
  }
}

}  // namespace

void check_sampling(const SamplingParams& sampling) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    refuse("temperature", sampling.temperature, "0 or more");
  }
  if (sampling.top_k < -1) refuse("top_k", sampling.top_k, "a count, or 0 or -1 to keep all");
  if (std::isnan(sampling.top_p) || sampling.top_p <= 0 || sampling.top_p > 1) {
    refuse("top_p", sampling.top_p, "more than 0 and at most 1");
  }
  check_range("min_p", sampling.min_p, 0, 1);
  if (!std::isfinite(sampling.repetition_penalty) || sampling.repetition_penalty <= 0) {
    refuse("repetition_penalty", sampling.repetition_penalty, "a finite number above 0, where 1 is no penalty");
  }
  check_range("presence_penalty", sampling.presence_penalty, -kLargestPenalty, kLargestPenalty);
  check_range("frequency_penalty", sampling.frequency_penalty, -kLargestPenalty, kLargestPenalty);
  if (sampling.top_logprobs < 0 || sampling.top_logprobs > kMaxTopLogprobs) {
    refuse("top_logprobs", sampling.top_logprobs, fmt::format("0 to {}", kMaxTopLogprobs));
  }
}

void check_request(const Request& request, int64_t vocabulary, int64_t context) {
  if (request.prompt.empty()) fail(kInvalid, "the prompt has no tokens");
  if (std::ssize(request.prompt) >= context) {
    fail(kInvalid, "the prompt has {} tokens, which leaves no room for output in a context of {}",
         request.prompt.size(), context);
  }
  for (const TokenId id : request.prompt) check_id("the prompt", id, vocabulary);
  if (request.max_tokens < 1) fail(kInvalid, "max_tokens is {}; expected 1 or more", request.max_tokens);
  if (request.grammar && request.ignore_eos) {
    refuse_field("ignore_eos", "ignore_eos is true, but a constrained answer ends when it is whole");
  }
  check_sampling(request.sampling);
  check_biases(request.logit_bias, vocabulary);
}

}  // namespace tilewright
