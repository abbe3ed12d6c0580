#include "server/api/choice.h"

#include <algorithm>
#include <utility>

#include "engine/schedule/request_json.h"
#include "text/unicode.h"

namespace tilewright::server {

Choice::Choice(std::shared_ptr<const Question> question, int64_t sample, const std::optional<Tokenizer>& tokenizer)
    : question_(std::move(question)), sample_(sample), stop_finder_(settings().stop_strings, settings().keeps_stop) {
  if (tokenizer) decoder_.emplace(*tokenizer, settings().decoding);
}

void Choice::note(Progress& progress) {
  cached_tokens_ = progress.cached_tokens;
  if (!progress.prompt_scores.empty()) prompt_scores_ = std::exchange(progress.prompt_scores, {});
}

void Choice::add(SampledToken token, std::optional<FinishReason> finish) {
  if (finish == FinishReason::error) throw HttpError(500, std::string(kLogitsNotFinite));
  // The engine always draws a token, even where only the prompt was wanted.
  if (settings().max_tokens == 0) {
    ending_ = Ending{};
    return;
  }
  const TokenId id = token.id;
  tokens_.push_back(std::move(token));
  offsets_.push_back(characters_);
  const bool stops = finish == FinishReason::stop || std::ranges::binary_search(settings().stop_tokens, id);
  if (decoder_ && (!stops || settings().keeps_stop)) add_text(decoder_->push(id));
  if (decoder_ && (stops || finish)) add_text(decoder_->finish());

  if (stop_finder_.found()) {
    ending_ = Ending{.reason = FinishReason::stop, .stop_string = stop_finder_.found()};
  } else if (stops) {
    ending_ = Ending{.reason = FinishReason::stop, .stop_token = id};
  } else if (finish) {
    ending_ = Ending{};
  }
  if (ending_) text_ += stop_finder_.finish();
}

void Choice::add_text(const std::string& piece) {
  characters_ += text::count_characters(piece);
  text_ += stop_finder_.push(piece);
}

}  // namespace tilewright::server
