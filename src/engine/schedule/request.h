#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace tilewright {

namespace grammar {
struct Grammar;
}

// The maximum of top_logprobs.
constexpr int32_t kMaxTopLogprobs = 20;
// A bias lies within this of zero, and so does a presence or frequency penalty, as in OpenAI's API.
constexpr float kLargestBias = 100;
constexpr float kLargestPenalty = 2;

// After a request's biases, the penalties apply, then the temperature, and then the filters in their order here.
struct SamplingParams {
  float temperature = 0;  // 0 is greedy
  int32_t top_k = 0;      // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  int64_t seed = 0;              // a draw depends on this and on its position, not on the rest of the batch
  float repetition_penalty = 1;  // for the tokens of the prompt and of the output
  float presence_penalty = 0;    // this and the next, for those of the output alone
  float frequency_penalty = 0;
  int32_t top_logprobs = 0;  // how many of the likeliest tokens to list beside each one

  bool has_penalties() const { return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0; }
};

struct LogitBias {
  TokenId id = 0;
  float bias = 0;
};

struct Request {
  std::vector<TokenId> prompt;
  int64_t max_tokens = 128;  // the end of the context stops it sooner
  SamplingParams sampling;
  bool ignore_eos = false;
  std::vector<LogitBias> logit_bias;
  // Scores each token of the prompt but the first. That takes its logits, so the prefix cache cannot serve the prompt.
  bool prompt_logprobs = false;
  // Prefixes are shared only among requests that have the same. A hit would otherwise confirm a guess at another's
  // text.
  std::string cache_scope;
  // If set, each token is drawn from those that keep the output within it, and EOS only once the output is whole.
  std::shared_ptr<const grammar::Grammar> grammar;
};

// These throw `invalid_input`, naming what is wrong.
void check_sampling(const SamplingParams& sampling);
void check_request(const Request& request, int64_t vocabulary, int64_t context);

// Counts up from 0, in the order of arrival.
using RequestId = int64_t;

// `error` is for logits that are not finite, or a grammar that no token can continue. Its token means nothing.
enum class FinishReason { stop, length, error };

constexpr std::string_view name_of(FinishReason finish) {
  if (finish == FinishReason::error) return "error";
  return finish == FinishReason::stop ? "stop" : "length";
}

struct TopLogprob {
  TokenId id = 0;
  float logprob = 0;
};

// Log-probabilities are under the model's own distribution, before biases, penalties, temperature and filters.
struct SampledToken {
  TokenId id = 0;
  float logprob = 0;
  std::vector<TopLogprob> top;  // the likeliest first
};

// The next tokens of a prompt, from its second on. Each comes once, and before the request's first output.
struct PromptScores {
  RequestId request = 0;
  std::vector<SampledToken> tokens;
};

struct Output {
  RequestId request = 0;
  SampledToken token;
  std::optional<FinishReason> finish;  // set on a request's last token, which for `stop` is EOS
};

}  // namespace tilewright
