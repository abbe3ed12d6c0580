#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "text/tokenizer.h"
#include "tools/cli/options/prompts.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {

// Prints the answers of `generate` in the order of their prompts, each as soon as those before it are done.
class Transcript {
 public:
  using Clock = std::chrono::steady_clock;

  // Prompt i is request i, and must outlive this. With no tokenizer, plain output is token ids.
  Transcript(std::span<const Prompt> prompts, const std::optional<Tokenizer>& tokenizer, bool json);

  // For a step that began at `start` and has just ended.
  void record(const StepResult& step, Clock::time_point start);
  // The whole run's speed, for standard error.
  std::string speed() const;
  bool has_failures() const;

 private:
  // Of a list of tokens, as JSON has them.
  struct Scores {
    std::vector<std::optional<double>> logprobs;
    std::vector<std::optional<std::vector<JsonObject>>> top;

    void add(const SampledToken& token);
  };

  struct Answer {
    const Prompt* prompt;
    std::optional<StreamDecoder> decoder;
    std::vector<TokenId> ids;
    Scores scores, prompt_scores;
    std::string text;
    size_t printed_bytes = 0;
    std::optional<FinishReason> finish;
    std::optional<Clock::time_point> started;
    int64_t cached_tokens = 0;
    Clock::time_point first_token, last_token;

    void add(const Output& output, Clock::time_point now);
    size_t prefilled_tokens() const { return prompt->request.prompt.size() - cached_tokens; }
    // The first token comes out of the prefill.
    size_t decoded_tokens() const { return ids.empty() ? 0 : ids.size() - 1; }
    std::optional<double> prefill_speed() const;
    std::optional<double> decode_speed() const;
  };

  void print_what_is_ready();
  void print_new_text(Answer& answer) const;
  static void print_json(const Answer& answer);

  std::vector<Answer> answers_;
  size_t current_ = 0;  // the first that is not printed in full
  bool json_;
};

}  // namespace tilewright::cli
