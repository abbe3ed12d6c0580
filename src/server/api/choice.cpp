#include "server/api/choice.h"

#include <algorithm>
#include <utility>

#include "engine/schedule/request_json.h"
#include "text/unicode.h"

namespace tilewright::server {

Choice::Choice(std::shared_ptr<const Question> question, int64_t sample, const std::optional<Tokenizer>& tokenizer)
    : question_(std::move(question)),
      sample_(sample),
      tokenizer_(tokenizer ? &*tokenizer : nullptr),
      stop_finder_(settings().stop_strings, settings().keeps_stop) {
  if (tokenizer) decoder_.emplace(*tokenizer, settings().decoding);
  if (const AnswerSyntax& syntax = settings().syntax; syntax.reasoning != nullptr || syntax.calls != nullptr) {
    parser_.emplace(syntax);
  }
}

std::span<const ToolCall> Choice::calls() const {
  if (!parser_) return {};
  const std::span all(parser_->calls());
  return settings().ends_at_first_call && !all.empty() ? all.first(1) : all;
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
  if (decoder_ && (!stops || settings().keeps_stop)) add_text(decode(id));
  if (decoder_ && (stops || finish)) add_text(decoder_->finish());

  if (stop_finder_.found()) {
    ending_ = Ending{.reason = FinishReason::stop, .stop_string = stop_finder_.found()};
  } else if (stops) {
    ending_ = Ending{.reason = FinishReason::stop, .stop_token = id};
  } else if (settings().ends_at_first_call && !calls().empty()) {
    ending_ = Ending{.reason = FinishReason::stop};
  } else if (finish) {
    ending_ = Ending{};
  }
  if (!ending_) return;
  keep(stop_finder_.finish());
  if (parser_) parser_->finish();
}

std::string Choice::decode(TokenId id) {
  if (std::ranges::count(settings().marker_tokens, id) == 0) return decoder_->push(id);
  return decoder_->finish() + tokenizer_->bytes_of(id);
}

void Choice::add_text(const std::string& piece) {
  characters_ += text::count_characters(piece);
  keep(stop_finder_.push(piece));
}

void Choice::keep(const std::string& text) {
  if (parser_) return parser_->push(text);
  text_ += text;
}

}  // namespace tilewright::server
