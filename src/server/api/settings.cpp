#include "server/api/settings.h"

#include <algorithm>
#include <iterator>
#include <limits>

#include "core/problem.h"
#include "server/api/fields.h"
#include "server/api/prompt.h"

namespace tilewright::server {
namespace {

constexpr int64_t kMaxSamples = 128;
// Each token is held against every stop string.
constexpr size_t kMaxStopStrings = 64;
constexpr size_t kLongestStopString = 256;
// In logit_bias and stop_token_ids, of which each choice has a copy.
constexpr size_t kMaxListedTokens = 1024;

int64_t read_seed(const JsonValue& seed, const ServedModel& model) {
  using Limits = std::numeric_limits<int64_t>;
  return seed ? seed.integer(Limits::min(), Limits::max()) : model.seeds->next();
}

std::vector<std::string> read_stop_strings(const JsonValue& stop, const ServedModel& model) {
  if (!stop) return {};
  if (!stop.is_text() && !stop.is_list()) stop.refuse("expected a string, or a list of strings");
  if (stop.is_list() && stop.size() > kMaxStopStrings) {
    stop.refuse(fmt::format("expected at most {} strings", kMaxStopStrings));
  }
  std::vector<std::string> strings;
  for (const JsonValue& item : stop.is_list() ? stop.items() : std::vector{stop}) {
    std::string text = item.text();
    if (text.size() > kLongestStopString) item.refuse(fmt::format("expected at most {} bytes", kLongestStopString));
    if (!text.empty()) strings.push_back(std::move(text));
  }
  if (!strings.empty()) require_tokenizer(model, stop);
  return strings;
}

void read_stops(const JsonValue& object, const ServedModel& model, Settings& settings) {
  settings.stop_strings = read_stop_strings(object["stop"], model);
  if (const JsonValue ids = object["stop_token_ids"]) {
    if (ids.size() > kMaxListedTokens) ids.refuse(fmt::format("expected at most {} ids", kMaxListedTokens));
    settings.stop_tokens = read_model_ids(ids, model);
  }
  if (!settings.request.ignore_eos)
    std::ranges::copy(model.defaults.end_tokens, std::back_inserter(settings.stop_tokens));
  std::ranges::sort(settings.stop_tokens);
  settings.keeps_stop = object["include_stop_str_in_output"].flag_or(object["no_stop_trim"].flag_or(false));
}

// Load generators send a minimum along with ignore_eos, where it is met in any case.
void check_min_length(const JsonValue& min, const Settings& settings) {
  const int64_t tokens = min.integer_or(0, 0, kLargestSize);
  const bool can_stop = !settings.request.ignore_eos || !settings.stop_strings.empty() || !settings.stop_tokens.empty();
  if (tokens == 0 || (!can_stop && tokens <= settings.max_tokens.value_or(0))) return;
  min.refuse(fmt::format("this server doesn't support a minimum length; set ignore_eos and {} for an exact one",
                         settings.max_tokens_field),
             ErrorKind::unsupported);
}

}  // namespace

Settings read_settings(const JsonValue& object, const LengthField& length, const ServedModel& model) {
  const JsonValue max_tokens = object[length.name];
  Settings settings{.max_tokens_field = max_tokens.path()};
  if (max_tokens) {
    settings.max_tokens = max_tokens.integer(0, kLargestSize);
  } else if (!is_explicit_null(object, length.name)) {
    settings.max_tokens = length.fallback;
  }

  if (const JsonValue biases = object["logit_bias"]; biases.is_object() && biases.keys().size() > kMaxListedTokens) {
    biases.refuse(fmt::format("expected at most {} ids", kMaxListedTokens));
  }
  settings.request.sampling = model.defaults.sampling;
  read_sampling(object, settings.request);
  settings.request.sampling.seed = read_seed(object["seed"].or_else(object["sampling_seed"]), model);
  settings.samples = object["n"].integer_or(1, 1, kMaxSamples);
  if (const int64_t drawn = object["best_of"].integer_or(1, 1, kLargestSize); drawn != 1 && drawn != settings.samples) {
    object["best_of"].refuse("this server doesn't support choosing among samples; n returns them all",
                             ErrorKind::unsupported);
  }

  read_stops(object, model, settings);
  for (const std::string_view key : {"min_tokens", "min_new_tokens"}) check_min_length(object[key], settings);
  settings.decoding = {.keep_special_tokens = !object["skip_special_tokens"].flag_or(true), .continues_text = true};
  return settings;
}

int32_t read_top_count(const JsonValue& count) { return static_cast<int32_t>(count.integer_or(0, 0, kMaxTopLogprobs)); }

}  // namespace tilewright::server
