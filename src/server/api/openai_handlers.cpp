#include <algorithm>
#include <array>
#include <utility>

#include "server/api/cache_scope.h"
#include "server/api/chat_prompt.h"
#include "server/api/fields.h"
#include "server/api/handlers.h"
#include "server/api/openai_format.h"
#include "support/strings.h"

namespace tilewright::server {
namespace {

constexpr int64_t kDefaultCompletionTokens = 16;

constexpr auto kSharedFields = std::to_array<std::string_view>(
    {"model", "max_tokens", "stream", "stream_options", "logprobs", "return_token_ids", "return_tokens_as_token_ids"});
constexpr auto kCompletionFields = std::to_array<std::string_view>({"prompt", "echo", "add_special_tokens"});
constexpr auto kChatFields = std::to_array<std::string_view>({"max_completion_tokens", "top_logprobs"});
constexpr auto kStreamOptions =
    std::to_array<std::string_view>({"include_usage", "continuous_usage_stats", "include_obfuscation"});
// These label a request, or tune something that isn't in use, or only in a chat.
constexpr auto kInertFields = std::to_array<std::string_view>(
    {"metadata", "store", "service_tier", "prompt_cache_retention", "request_id", "rid", "priority",
     "parallel_tool_calls", "separate_reasoning", "stream_reasoning", "include_reasoning"});

bool is_alias(std::string_view name, const ServedModel& model) { return std::ranges::count(model.aliases, name) != 0; }

// SGLang's examples call every model "default".
void check_model_name(std::string_view name, const ServedModel& model) {
  if (name.empty() || name == model.name || is_alias(name, model) || name == model.path || name == "default") return;
  throw HttpError(
      404, fmt::format("the model {} does not exist; this server has {}", in_quotes(name), in_quotes(model.name)));
}

OpenAiOptions read_options(const JsonValue& body, bool logprobs) {
  const JsonValue stream = body["stream_options"];
  refuse_other_fields(stream, {kStreamOptions});
  return {.logprobs = logprobs,
          .names_tokens_by_id = body["return_tokens_as_token_ids"].flag_or(false),
          .token_ids = body["return_token_ids"].flag_or(false),
          .final_usage = stream["include_usage"].flag_or(false),
          .running_usage = stream["continuous_usage_stats"].flag_or(false)};
}

void set_syntax(Settings& settings, AnswerSyntax syntax, const JsonValue& body, const ChatFormats& formats) {
  if (!body["separate_reasoning"].flag_or(true)) syntax = {.calls = syntax.calls, .tools = std::move(syntax.tools)};
  std::vector<TokenId>& markers = settings.marker_tokens;
  if (syntax.reasoning != nullptr) markers = formats.reasoning_tokens;
  if (syntax.calls != nullptr) markers.insert(markers.end(), formats.call_tokens.begin(), formats.call_tokens.end());
  settings.ends_at_first_call = !body["parallel_tool_calls"].flag_or(true);
  settings.syntax = std::move(syntax);
}

JsonObject model_card(std::string_view name, const ServedModel& model) {
  static const int64_t kCreated = seconds_since_epoch();
  JsonObject card;
  card.add("id", name).add("object", "model").add("created", kCreated).add("owned_by", "tilewright");
  return card.add("root", model.path).add("parent", std::nullopt).add("max_model_len", model.context);
}

}  // namespace

void check_model_field(const JsonValue& body, const ServedModel& model) {
  check_model_name(body["model"].text_or(""), model);
}

HttpResponse complete(GenerationService& service, const HttpRequest& request) {
  const ServedModel& model = service.model();
  const JsonValue body = parse_body(request);
  check_model_field(body, model);
  refuse_other_fields(
      body, {kSharedFields, kCompletionFields, kSamplingFields, kSettingsFields, kCacheScopeFields, kInertFields});
  const bool streams = body["stream"].flag_or(false);
  // A client that shares its code with chat may send false for none.
  const JsonValue top = body["logprobs"].dump() == "false" ? JsonValue() : body["logprobs"];
  const OpenAiOptions options = read_options(body, static_cast<bool>(top));

  Settings settings = read_settings(body, {"max_tokens", kDefaultCompletionTokens}, model);
  settings.request.sampling.top_logprobs = read_top_count(top);
  settings.echoes = body["echo"].flag_or(false);
  settings.request.prompt_logprobs = settings.echoes && options.logprobs;
  settings.request.cache_scope = cache_scope_of(request, body);
  const auto shared = std::make_shared<const Settings>(std::move(settings));
  std::vector<Question> questions;
  for (Prompt& prompt : read_prompts(body["prompt"], model, read_add_special_tokens(body, true))) {
    questions.push_back({.prompt = std::move(prompt), .settings = shared});
  }
  return answer(service, std::move(questions), completion_format(model, options), streams, request);
}

HttpResponse complete_chat(GenerationService& service, const HttpRequest& request) {
  const ServedModel& model = service.model();
  const JsonValue body = parse_body(request);
  check_model_field(body, model);
  refuse_other_fields(body, {kSharedFields, kChatFields, kChatPromptFields, kSamplingFields, kSettingsFields,
                             kCacheScopeFields, kInertFields});
  const bool streams = body["stream"].flag_or(false);
  OpenAiOptions options = read_options(body, body["logprobs"].flag_or(false));
  options.reasoning = body["include_reasoning"].flag_or(true);

  Settings settings =
      read_settings(body, {.name = body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens"}, model);
  settings.decoding.continues_text = false;
  settings.request.cache_scope = cache_scope_of(request, body);
  settings.request.sampling.top_logprobs = read_top_count(body["top_logprobs"]);
  if (settings.request.sampling.top_logprobs > 0 && !options.logprobs) {
    body["top_logprobs"].refuse("it needs logprobs to be true");
  }
  Chat chat = read_chat(body, request.body, model);
  options.earlier_calls = chat.earlier_calls;
  set_syntax(settings, std::move(chat.syntax), body, model.chat_formats);
  std::vector<Question> questions{
      {.prompt = std::move(chat.prompt), .settings = std::make_shared<const Settings>(std::move(settings))}};
  check_length(questions.front().prompt, model);
  return answer(service, std::move(questions), chat_format(model, options), streams, request);
}

HttpResponse list_models(GenerationService& service, const HttpRequest& /*request*/) {
  const ServedModel& model = service.model();
  std::vector cards{model_card(model.name, model)};
  for (const std::string& alias : model.aliases) cards.push_back(model_card(alias, model));
  return {.body = JsonObject().add("object", "list").add("data", cards).text()};
}

HttpResponse describe_model(GenerationService& service, const HttpRequest& request) {
  const ServedModel& model = service.model();
  const std::string name = request.path.substr(kModelPath.size());
  check_model_name(name, model);
  return {.body = model_card(is_alias(name, model) ? name : model.name, model).text()};
}

}  // namespace tilewright::server
