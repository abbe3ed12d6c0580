#include "tools/cli/report/transcript.h"

#include <unistd.h>

#include <algorithm>

#include "engine/schedule/request_json.h"

namespace tilewright::cli {
namespace {

std::optional<double> per_second(size_t tokens, Transcript::Clock::duration time) {
  if (tokens == 0) return std::nullopt;
  return static_cast<double>(tokens) / std::chrono::duration<double>(time).count();
}

std::string describe_speed(std::string_view phase, size_t tokens, std::optional<double> speed) {
  const std::string count = fmt::format("{}: {} token{}", phase, tokens, tokens == 1 ? "" : "s");
  return speed ? fmt::format("{} at {:.{}f} tokens/s", count, *speed, *speed < 1 ? 3 : 1) : count;
}

// A model can be led to write escape sequences. A file or a pipe gets its exact text.
std::string safe_for_output(std::string_view text) {
  static const bool kTerminal = isatty(STDOUT_FILENO) != 0;
  if (!kTerminal) return std::string(text);
  std::string safe;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\n\t"), text.size());
    safe.append(printable(text.substr(0, end))).append(text.substr(end, 1));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return safe;
}

}  // namespace

void Transcript::Scores::add(const SampledToken& token) {
  logprobs.emplace_back(token.logprob);
  if (token.top.empty()) return;
  std::vector<JsonObject> list;
  list.reserve(token.top.size());
  for (const auto& [id, logprob] : token.top) list.push_back(JsonObject().add("id", id).add("logprob", logprob));
  top.emplace_back(std::move(list));
}

void Transcript::Answer::add(const Output& output, Clock::time_point now) {
  if (ids.empty()) first_token = now;
  last_token = now;
  finish = output.finish;
  if (finish == FinishReason::error) {
    print_note(fmt::format("{}{}{}", prompt->origin, prompt->origin.empty() ? "" : ": ", kLogitsNotFinite));
    return;
  }
  ids.push_back(output.token.id);
  scores.add(output.token);
  if (!decoder) {
    text += fmt::format("{}{}", text.empty() ? "" : ",", output.token.id);
    return;
  }
  if (finish != FinishReason::stop) text += decoder->push(output.token.id);
  if (finish) text += decoder->finish();
}

std::optional<double> Transcript::Answer::prefill_speed() const {
  return per_second(prefilled_tokens(), first_token - *started);
}

std::optional<double> Transcript::Answer::decode_speed() const {
  return per_second(decoded_tokens(), last_token - first_token);
}

Transcript::Transcript(std::span<const Prompt> prompts, const std::optional<Tokenizer>& tokenizer, bool json)
    : json_(json) {
  for (const Prompt& prompt : prompts) {
    // Nothing comes before a prompt's first token to predict it.
    answers_.push_back({.prompt = &prompt, .prompt_scores = {{std::nullopt}, {std::nullopt}}});
    if (tokenizer) answers_.back().decoder.emplace(*tokenizer, DecodeOptions{.continues_text = !prompt.chat});
  }
}

void Transcript::record(const StepResult& step, Clock::time_point start) {
  const Clock::time_point now = Clock::now();
  for (const auto& [request, cached_tokens] : step.started) {
    Answer& answer = answers_[request];
    if (answer.started) continue;
    answer.started = start;
    answer.cached_tokens = cached_tokens;
  }
  for (const auto& [request, tokens] : step.prompt_scores) {
    for (const SampledToken& token : tokens) answers_[request].prompt_scores.add(token);
  }
  for (const Output& output : step.outputs) answers_[output.request].add(output, now);
  print_what_is_ready();
}

void Transcript::print_what_is_ready() {
  for (; current_ < answers_.size(); ++current_) {
    Answer& answer = answers_[current_];
    if (!json_) print_new_text(answer);
    if (!answer.finish) return;
    if (json_) {
      print_json(answer);
    } else if (!answer.ids.empty() || answers_.size() > 1) {
      print_text("\n");
    }
  }
}

void Transcript::print_new_text(Answer& answer) const {
  if (answer.printed_bytes == answer.text.size() && !answer.finish) return;
  if (answer.printed_bytes == 0 && answers_.size() > 1) print_note(fmt::format("== {}", answer.prompt->origin));
  print_text(safe_for_output(std::string_view(answer.text).substr(answer.printed_bytes)));
  answer.printed_bytes = answer.text.size();
}

void Transcript::print_json(const Answer& answer) {
  const Request& request = answer.prompt->request;
  JsonObject json;
  json.add("text", answer.decoder ? answer.text : "")
      .add("prompt_ids", request.prompt)
      .add("output_ids", answer.ids)
      .add("logprobs", answer.scores.logprobs)
      .add("finish_reason", name_of(*answer.finish))
      .add("cached_tokens", answer.cached_tokens)
      .add("prefill_tokens_per_s", answer.prefill_speed())
      .add("decode_tokens_per_s", answer.decode_speed());
  const bool lists_top = request.sampling.top_logprobs > 0;
  if (lists_top) json.add("top_logprobs", answer.scores.top);
  if (request.prompt_logprobs) json.add("prompt_logprobs", answer.prompt_scores.logprobs);
  if (request.prompt_logprobs && lists_top) json.add("prompt_top_logprobs", answer.prompt_scores.top);
  print_line(json);
}

bool Transcript::has_failures() const {
  return std::ranges::any_of(answers_, [](const Answer& answer) { return answer.finish == FinishReason::error; });
}

std::string Transcript::speed() const {
  const Answer& first = answers_.front();
  if (answers_.size() == 1) {
    return fmt::format("{}; {}", describe_speed("prefill", first.prompt->request.prompt.size(), first.prefill_speed()),
                       describe_speed("decode", first.decoded_tokens(), first.decode_speed()));
  }
  // Prefill and decode share their steps here, so only the whole can be timed.
  size_t prompt_tokens = 0;
  size_t output_tokens = 0;
  Clock::time_point end = first.last_token;
  for (const Answer& answer : answers_) {
    prompt_tokens += answer.prompt->request.prompt.size();
    output_tokens += answer.ids.size();
    end = std::max(end, answer.last_token);
  }
  return fmt::format("{} prompts of {} tokens in all; {}", answers_.size(), prompt_tokens,
                     describe_speed("output", output_tokens, per_second(output_tokens, end - *first.started)));
}

}  // namespace tilewright::cli
