#include <algorithm>
#include <array>
#include <utility>

#include "core/problem.h"
#include "server/api/cache_scope.h"
#include "server/api/fields.h"
#include "server/api/handlers.h"
#include "server/api/sglang_format.h"

namespace tilewright::server {
namespace {

constexpr int64_t kDefaultNewTokens = 128;
constexpr size_t kLongestId = 256;

constexpr auto kGenerateFields =
    std::to_array<std::string_view>({"text", "input_ids", "sampling_params", "stream", "rid", "return_logprob",
                                     "logprob_start_len", "top_logprobs_num", "return_text_in_logprobs", "model"});
constexpr auto kParamsFields = std::to_array<std::string_view>({"max_new_tokens", "stream_interval"});
// Every event has its counts in any case.
constexpr auto kInertFields = std::to_array<std::string_view>({"stream_options", "log_metrics", "priority"});

JsonValue prompt_field(const JsonValue& body) {
  const JsonValue text = body["text"];
  const JsonValue ids = body["input_ids"];
  if (text && ids) ids.refuse("a request has it or text, but not both");
  const JsonValue given = text.or_else(ids);
  const JsonValue first = is_batch(given) ? given.item(0) : given;
  if (ids && !first.is_list()) ids.refuse("expected a list of token ids, or a list of those");
  if (!ids && !first.is_text()) text.refuse("expected a string or a list of strings, or else input_ids");
  return given;
}

// The fields of one prompt in a batch. Each is one value for all, or a list with a value for each.
class PromptFields {
 public:
  PromptFields(JsonValue body, size_t index, size_t prompts)
      : body_(std::move(body)), index_(index), prompts_(prompts) {}

  JsonValue operator[](std::string_view key) const {
    JsonValue value = body_[key];
    if (!value.is_list()) return value;
    if (value.size() != prompts_)
      value.refuse(fmt::format("expected one value, or one for each of {} prompts", prompts_));
    return value.item(index_);
  }

 private:
  JsonValue body_;
  size_t index_, prompts_;
};

GenerateOptions read_options(const PromptFields& fields, const Prompt& prompt) {
  const int64_t last = std::max<int64_t>(std::ssize(prompt.ids) - 1, 0);
  const int64_t start = fields["logprob_start_len"].integer_or(-1, -1, kLargestSize);
  const std::string id = fields["rid"].text_or(new_answer_id());
  if (id.size() > kLongestId) fields["rid"].refuse(fmt::format("expected at most {} bytes", kLongestId));
  return {.id = id,
          .logprobs = fields["return_logprob"].flag_or(false),
          .first_scored = static_cast<size_t>(start < 0 ? last : std::min(start, last)),
          .names_tokens = fields["return_text_in_logprobs"].flag_or(false)};
}

Settings read_sampling_params(const JsonValue& params, const ServedModel& model) {
  refuse_other_fields(params, {kSamplingFields, kSettingsFields, kParamsFields});
  return read_settings(params, {"max_new_tokens", kDefaultNewTokens}, model);
}

JsonObject describe(const ServedModel& model) {
  JsonObject info;
  info.add("model_path", model.path).add("tokenizer_path", model.tokenizer_path).add("is_generation", true);
  return info.add("served_model_name", model.name).add("max_model_len", model.context);
}

}  // namespace

HttpResponse generate(GenerationService& service, const HttpRequest& request) {
  const ServedModel& model = service.model();
  const JsonValue body = parse_body(request);
  check_model_field(body, model);
  refuse_other_fields(body, {kGenerateFields, kCacheScopeFields, kInertFields});
  const bool streams = body["stream"].flag_or(false);
  const JsonValue given = prompt_field(body);
  std::vector<Prompt> prompts = read_prompts(given, model, AddSpecialTokens::yes);

  std::vector<Question> questions;
  std::vector<GenerateOptions> options_of_choices;
  for (size_t index = 0; index < prompts.size(); ++index) {
    const PromptFields fields(body, index, prompts.size());
    const GenerateOptions options = read_options(fields, prompts[index]);
    Settings settings = read_sampling_params(fields["sampling_params"], model);
    const int32_t top = read_top_count(fields["top_logprobs_num"]);
    settings.request.sampling.top_logprobs = options.logprobs ? top : 0;
    settings.request.prompt_logprobs = options.logprobs && options.first_scored + 1 < prompts[index].ids.size();
    settings.request.cache_scope = cache_scope_of(request, fields);
    options_of_choices.insert(options_of_choices.end(), settings.samples, options);
    questions.push_back(
        {.prompt = std::move(prompts[index]), .settings = std::make_shared<const Settings>(std::move(settings))});
  }
  const bool as_list = is_batch(given) || options_of_choices.size() > 1;
  auto format = generate_format(model, std::move(options_of_choices), as_list);
  return answer(service, std::move(questions), std::move(format), streams, request);
}

HttpResponse model_info(GenerationService& service, const HttpRequest& /*request*/) {
  return {.body = describe(service.model()).text()};
}

HttpResponse server_info(GenerationService& service, const HttpRequest& /*request*/) {
  const ServedModel& model = service.model();
  // SGLang lists each replica, and its clients add them up.
  JsonObject all_replicas;
  all_replicas.add("effective_max_running_requests_per_dp", model.max_running);
  all_replicas.add("memory_usage", JsonObject().add("token_capacity", model.cache_tokens));
  JsonObject info = describe(model);
  info.add("context_length", model.context).add("max_running_requests", model.max_running);
  info.add("max_total_num_tokens", model.cache_tokens);
  return {.body = info.add("internal_states", std::vector{all_replicas}).text()};
}

HttpResponse flush_cache(GenerationService& service, const HttpRequest& /*request*/) {
  if (!service.flush_cache()) throw HttpError(400, "the cache is not flushed while requests are running or waiting");
  return {.content_type = "text/plain; charset=utf-8", .body = "Cache flushed.\n"};
}

}  // namespace tilewright::server
