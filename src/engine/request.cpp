#include "engine/request.h"

#include <cmath>

#include "core/error.h"

namespace tilewright {

void check_request(const Request& request, int64_t vocabulary, int64_t context) {
  constexpr ErrorKind kInvalid = ErrorKind::invalid_input;
  if (request.prompt.empty()) fail(kInvalid, "the prompt has no tokens");
  if (std::ssize(request.prompt) >= context) {
    fail(kInvalid, "the prompt has {} tokens, which leaves no room for output in a context of {}",
         request.prompt.size(), context);
  }
  for (const TokenId id : request.prompt) {
    if (id < 0 || id >= vocabulary) {
      fail(kInvalid, "the prompt has the token id {}, but the model's ids go from 0 to {}", id, vocabulary - 1);
    }
  }
  if (request.max_tokens < 1) fail(kInvalid, "max_tokens is {}; expected 1 or more", request.max_tokens);

  const Sampling& sampling = request.sampling;
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    fail(kInvalid, "temperature is {}; expected 0 or more", sampling.temperature);
  }
  if (sampling.top_k < -1) fail(kInvalid, "top_k is {}; expected a count, or 0 or -1 to keep all", sampling.top_k);
  if (std::isnan(sampling.top_p) || sampling.top_p <= 0 || sampling.top_p > 1) {
    fail(kInvalid, "top_p is {}; expected more than 0 and at most 1", sampling.top_p);
  }
}

}  // namespace tilewright
