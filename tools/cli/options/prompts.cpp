#include "tools/cli/options/prompts.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/problem.h"
#include "engine/schedule/request_json.h"
#include "support/json/object.h"
#include "support/strings.h"
#include "text/unicode.h"
#include "tools/cli/options/input.h"

namespace tilewright::cli {
namespace {

// Beside kSamplingFields. The last two are for the user's own labels.
constexpr auto kKeys =
    std::to_array<std::string_view>({"prompt", "prompt_ids", "messages", "chat_template_kwargs", "max_tokens", "seed",
                                     "top_logprobs", "prompt_logprobs", "id", "metadata"});

JsonValue parse_line(const InputLine& input) {
  try {
    return JsonValue::parse(input.text, input.origin);
  } catch (const Error& error) {
    fail(error.kind(), "{}\n  each line must be whole JSON, such as {}", error.what(), R"({"prompt": "Hello"})");
  }
}

void read_text_or_ids(const JsonValue& value, Prompt& prompt) {
  if (value.is_text()) {
    prompt.text = value.text();
    return;
  }
  if (!value.is_list()) value.refuse("expected a string, or a list of token ids");
  prompt.request.prompt = read_token_ids(value);
}

void read_object(const JsonValue& line, Prompt& prompt) {
  if (line["prompt"] && line["prompt_ids"]) line["prompt_ids"].refuse("a line has it or prompt, but not both");
  if (line["prompt_ids"].is_text()) line["prompt_ids"].refuse("expected a list of token ids");
  const JsonValue plain = line["prompt"].or_else(line["prompt_ids"]);
  if (line["messages"]) {
    if (plain) plain.refuse("a line has it or messages, but not both");
    prompt.chat = line;
  } else {
    if (line["chat_template_kwargs"]) line["chat_template_kwargs"].refuse("it needs messages");
    read_text_or_ids(plain, prompt);
  }

  Request& request = prompt.request;
  request.max_tokens = line["max_tokens"].integer_or(request.max_tokens, 1, kLargestSize);
  request.prompt_logprobs = line["prompt_logprobs"].flag_or(request.prompt_logprobs);
  read_sampling(line, request);
  SamplingParams& sampling = request.sampling;
  sampling.seed = line["seed"].integer_or(sampling.seed, 0, std::numeric_limits<int64_t>::max());
  sampling.top_logprobs =
      static_cast<int32_t>(line["top_logprobs"].integer_or(sampling.top_logprobs, 0, kMaxTopLogprobs));

  for (const std::string& key : line.keys()) {
    if (std::ranges::count(kKeys, key) + std::ranges::count(kSamplingFields, key) != 0) continue;
    line[key].refuse(fmt::format("the known keys are {}, {}", join(kKeys, ", "), join(kSamplingFields, ", ")));
  }
}

}  // namespace

void turn_into_chat(Prompt& prompt) {
  if (!prompt.text) return;
  if (text::find_invalid_utf8(*prompt.text)) fail(ErrorKind::invalid_input, "the prompt is not UTF-8");
  const JsonObject message = JsonObject().add("role", "user").add("content", *prompt.text);
  prompt.chat = JsonValue::parse(JsonObject().add("messages", std::vector{message}).text(), "--chat");
  prompt.text.reset();
}

std::vector<TokenId> parse_token_ids(std::string_view text) {
  text = trim(text);
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<TokenId> ids;
  for (const std::string_view part : split(text, ',')) {
    const auto id = parse_integer(trim(part));
    if (!id || *id < 0 || *id > kLargestSize) {
      fail(ErrorKind::invalid_input, "--prompt-ids has {}; expected token ids such as 1,2,3", in_quotes(part));
    }
    ids.push_back(static_cast<TokenId>(*id));
  }
  return ids;
}

std::vector<Prompt> read_prompts(const std::string& file, const Request& defaults) {
  std::vector<Prompt> prompts;
  for (const InputLine& input : read_input_lines(file)) {
    Prompt prompt{.origin = input.origin, .request = defaults};
    prompt.request.sampling.seed = static_cast<int64_t>(static_cast<uint64_t>(defaults.sampling.seed) + prompts.size());
    const JsonValue line = parse_line(input);
    if (line.is_object()) {
      read_object(line, prompt);
    } else {
      read_text_or_ids(line, prompt);
    }
    prompts.push_back(std::move(prompt));
  }
  if (prompts.empty()) fail(ErrorKind::invalid_input, "there is no prompt in {}", printable(file));
  return prompts;
}

}  // namespace tilewright::cli
