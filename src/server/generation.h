#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/schedule/request.h"
#include "server/chat_formats.h"
#include "server/http/route.h"
#include "server/sampling_defaults.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace tilewright::server {

struct ServedModel {
  std::string name;                           // what clients call it: --served-model-name, or else `path`
  std::string path;                           // --model, as it was given
  std::vector<std::string> aliases;           // the served names after the first
  std::string tokenizer_path;                 // --tokenizer, or else `path`
  int64_t vocabulary = 0;                     // the model's, which may be larger than the tokenizer's
  int64_t context = 0;                        // the maximum length of a sequence, prompt and output
  int64_t max_requests = 0;                   // in one submission: all that can run and wait at once
  int64_t max_running = 0, cache_tokens = 0;  // of all replicas together
  std::optional<Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat_template;
  ChatFormats chat_formats;
  GenerationDefaults defaults;
  std::shared_ptr<Seeds> seeds = std::make_shared<Seeds>();
};

// What an answer keeps for a token with this many top logprobs, in lists that grow by doubling.
constexpr size_t bytes_of_token(size_t top_logprobs) {
  return 2 * (sizeof(SampledToken) + sizeof(int64_t)) +
         (top_logprobs == 0 ? 0 : kAllocationBytes + top_logprobs * sizeof(TopLogprob));
}

// What one request has gained since it was last asked.
struct Progress {
  size_t index = 0;           // of the request in its submission
  int64_t cached_tokens = 0;  // of its prompt, as it first started; the same in every Progress
  // The tokens of the prompt, from its second on. All of them come with the first output.
  std::vector<SampledToken> prompt_scores;
  std::vector<SampledToken> tokens;
  std::optional<FinishReason> finish;  // the last of `tokens` ended it. For `stop` that is the end token.
};

// The requests of one submission, while they run. Destroying it cancels those that are left.
class Generation {
 public:
  virtual ~Generation() = default;

  // Never waits, and leaves out the requests that have gained nothing. Throws HttpError 500 once the device has failed.
  virtual std::vector<Progress> take() = 0;
  // Ends one request early, as a stop string does. It has no more Progress.
  virtual void stop(size_t index) = 0;
};

// The engine, as routes see it from any thread. Only handlers may call it, and none runs before the model has loaded.
class GenerationService {
 public:
  virtual ~GenerationService() = default;

  virtual const ServedModel& model() const = 0;
  // Admits all of `requests` or none. Throws `invalid_input` if check_request does or there are more than
  // `max_requests`, HttpError 429 if the queue lacks room, and 503 if the engine has stopped. `wake` is called
  // when `take` has new tokens. Each output token is added to `hold` as it is drawn, whether or not it is taken.
  virtual std::unique_ptr<Generation> submit(std::vector<Request> requests, Wake wake, Hold hold) = 0;
  // Empties the prefix cache before any later submission starts. Returns false, and does nothing, while requests are
  // running or waiting.
  virtual bool flush_cache() = 0;
};

// Defined in api/. It keeps `service` for its handlers, and doesn't call it itself.
Routes api_routes(GenerationService& service);

}  // namespace tilewright::server
