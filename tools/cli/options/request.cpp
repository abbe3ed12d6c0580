#include "tools/cli/options/request.h"

#include <limits>
#include <random>

#include "core/problem.h"
#include "support/strings.h"

namespace tilewright::cli {
namespace {

void add_biases(std::string_view text, std::vector<LogitBias>& biases) {
  for (const std::string_view pair : split(text, ',')) {
    const size_t sign = pair.find('=');
    const auto id = parse_integer(trim(pair.substr(0, sign)));
    const auto bias = sign == std::string_view::npos ? std::nullopt : parse_real(trim(pair.substr(sign + 1)));
    if (!id || *id < 0 || *id > kLargestSize || !bias) {
      fail(ErrorKind::invalid_input, "--logit-bias has {}; expected token ids with biases, such as 15=-100,7=2.5",
           in_quotes(pair));
    }
    biases.push_back({static_cast<TokenId>(*id), static_cast<float>(*bias)});
  }
}

}  // namespace

void RequestOptions::declare(Options& options) {
  options.integer("--max-tokens N", request_.max_tokens, 1, kLargestSize, "The most tokens in an answer");
  options.flag("--ignore-eos", request_.ignore_eos, "Go on past the model's end token");
  options.real("--temperature T", temperature_, 0, 1000, "0 always takes the likeliest token");
  options.integer("--top-k K", top_k_, -1, kLargestSize, "Draw from the K likeliest tokens; 0 keeps all");
  options.real("--top-p P", top_p_, 0, 1, "Draw from the fewest tokens that hold this much probability");
  options.real("--min-p P", min_p_, 0, 1, "Draw from the tokens that are at least P times as likely as the best");
  options.real("--repetition-penalty R", repetition_penalty_, 0, 1000,
               "Above 1, discourages the tokens of the prompt and the answer; below 1, favours them");
  options.real("--presence-penalty P", presence_penalty_, -kLargestPenalty, kLargestPenalty,
               "Taken from the logit of a token that is already in the answer");
  options.real("--frequency-penalty F", frequency_penalty_, -kLargestPenalty, kLargestPenalty,
               "Taken from it once for each time that it is there");
  const auto add = [this](const std::string& given) { add_biases(given, request_.logit_bias); };
  options.custom("--logit-bias ID=B,...", add, "Adds B, from -100 to 100, to the logit of token ID").kind =
      Option::Kind::repeated;
  options.integer("--seed S", seed_, 0, std::numeric_limits<int64_t>::max(), "Makes the draws repeatable");
  options.integer("--top-logprobs N", top_logprobs_, 0, kMaxTopLogprobs,
                  "With --json, list the N likeliest tokens at each position");
  options.flag("--prompt-logprobs", request_.prompt_logprobs, "With --json, score the prompt's tokens too");
}

Request RequestOptions::read() const {
  Request request = request_;
  request.sampling = {.temperature = static_cast<float>(temperature_),
                      .top_k = static_cast<int32_t>(top_k_),
                      .top_p = static_cast<float>(top_p_),
                      .min_p = static_cast<float>(min_p_),
                      .seed = seed_ >= 0 ? seed_ : int64_t{std::random_device()()},
                      .repetition_penalty = static_cast<float>(repetition_penalty_),
                      .presence_penalty = static_cast<float>(presence_penalty_),
                      .frequency_penalty = static_cast<float>(frequency_penalty_),
                      .top_logprobs = static_cast<int32_t>(top_logprobs_)};
  return request;
}

}  // namespace tilewright::cli
