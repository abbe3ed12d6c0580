#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/api/echo.h"
#include "server/api/prompt.h"
#include "server/api/settings.h"
#include "server/api/stop_finder.h"

namespace tilewright::server {

// A prompt, and how to answer it.
struct Question {
  Prompt prompt;
  std::shared_ptr<const Settings> settings;
  std::optional<Echo> echo;  // `answer` fills it in, if the settings ask for one
};

struct Ending {
  FinishReason reason = FinishReason::length;
  // What stopped it.
  std::optional<std::string> stop_string;
  std::optional<TokenId> stop_token;
};

// One answer to a question, as it grows: one sequence of the engine's, with its text.
class Choice {
 public:
  Choice(std::shared_ptr<const Question> question, int64_t sample, const std::optional<Tokenizer>& tokenizer);

  // Takes all but the tokens.
  void note(Progress& progress);
  // `finish` is the engine's, for its last token. Throws HttpError 500 for logits that are not finite.
  void add(SampledToken token, std::optional<FinishReason> finish);

  const Prompt& prompt() const { return question_->prompt; }
  const Settings& settings() const { return *question_->settings; }
  const std::optional<Echo>& echo() const { return question_->echo; }
  // Among the answers to its question, from 0.
  int64_t sample() const { return sample_; }
  int64_t cached_tokens() const { return cached_tokens_; }
  // Of the prompt's tokens from the second on, if the settings ask for them. They are complete by the first `add`.
  const std::vector<SampledToken>& prompt_scores() const { return prompt_scores_; }
  // With those of a stop string, and the token that ended it.
  const std::vector<SampledToken>& tokens() const { return tokens_; }
  // For each token, the number of characters before it.
  const std::vector<int64_t>& offsets() const { return offsets_; }
  // It only ever grows, and is whole UTF-8. With no tokenizer it stays empty.
  const std::string& text() const { return parser_ ? parser_->content() : text_; }
  // These two grow likewise, where the settings' syntax takes them out of the text.
  std::string_view reasoning() const { return parser_ ? std::string_view(parser_->reasoning()) : ""; }
  std::span<const ToolCall> calls() const;
  // The memory of all three.
  size_t bytes_of_text() const { return parser_ ? parser_->bytes_held() : text_.capacity(); }
  const std::optional<Ending>& ending() const { return ending_; }

 private:
  std::string decode(TokenId id);
  void add_text(const std::string& piece);
  void keep(const std::string& text);

  std::shared_ptr<const Question> question_;
  int64_t sample_;
  const Tokenizer* tokenizer_;  // may be null
  std::optional<StreamDecoder> decoder_;
  StopFinder stop_finder_;
  int64_t cached_tokens_ = 0;
  std::vector<SampledToken> prompt_scores_, tokens_;
  std::vector<int64_t> offsets_;
  int64_t characters_ = 0;  // decoded, of which `text_` lacks those that are held back
  std::string text_;
  std::optional<AnswerParser> parser_;  // in place of that
  std::optional<Ending> ending_;
};

}  // namespace tilewright::server
