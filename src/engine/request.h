#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace tilewright {

struct Sampling {
  float temperature = 0;  // 0 is greedy
  int32_t top_k = 0;      // 0 keeps all
  float top_p = 1;
  int64_t seed = 0;  // a draw depends on this and on its position, not on the rest of the batch
};

struct Request {
  std::vector<TokenId> prompt;
  int64_t max_tokens = 128;  // the end of the context stops it sooner
  Sampling sampling;
  bool ignore_eos = false;
};

// Throws `invalid_input`, naming what is wrong.
void check_request(const Request& request, int64_t vocabulary, int64_t context);

// Counts up from 0, in the order of arrival.
using RequestId = int64_t;

enum class Finish { stop, length };

constexpr std::string_view name_of(Finish finish) { return finish == Finish::stop ? "stop" : "length"; }

struct SampledToken {
  TokenId id = 0;
  float logprob = 0;  // under the model's own distribution, before temperature, top-k and top-p
};

struct Output {
  RequestId request = 0;
  SampledToken token;
  std::optional<Finish> finish;  // set on a request's last token, which for `stop` is the end token
};

}  // namespace tilewright
