#include "server/sampling_defaults.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "engine/schedule/request_json.h"
#include "support/field_error.h"
#include "support/file_descriptor.h"
#include "support/strings.h"

namespace tilewright::server {
namespace {

constexpr const char* kFileName = "generation_config.json";
constexpr auto kUsersKeys =
    std::to_array<std::string_view>({"temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty",
                                     "frequency_penalty", "max_new_tokens", "eos_token_id"});

void read_models_file(ModelFiles& files, SamplingParams& sampling) {
  const auto path = files.find_optional(kFileName);
  if (!path) return;
  const JsonValue config = JsonValue::read(*path);
  try {
    read_model_sampling(config, sampling);
    check_sampling(sampling);
  } catch (const FieldError& error) {
    fail(ErrorKind::invalid_input,
         "the sampling defaults in {}'s generation_config.json can't be used: {}\n  --sampling-defaults openai serves "
         "without them",
         files.name(), error.what());
  }
}

// Reads kUsersKeys.
void read_users_config(const JsonValue& config, GenerationDefaults& defaults) {
  SamplingParams& sampling = defaults.sampling;
  read_model_sampling(config, sampling);
  sampling.presence_penalty = static_cast<float>(config["presence_penalty"].number_or(sampling.presence_penalty));
  sampling.frequency_penalty = static_cast<float>(config["frequency_penalty"].number_or(sampling.frequency_penalty));
  if (config["max_new_tokens"]) defaults.max_new_tokens = config["max_new_tokens"].integer(1, kLargestSize);
  if (const JsonValue ids = config["eos_token_id"]) {
    defaults.end_tokens =
        ids.is_list() ? read_token_ids(ids) : std::vector{static_cast<TokenId>(ids.integer(0, kLargestSize))};
  }
}

void check_users_config(const JsonValue& config, std::string_view origin) {
  GenerationDefaults defaults;
  read_users_config(config, defaults);
  try {
    check_sampling(defaults.sampling);
  } catch (const FieldError& error) {
    fail(ErrorKind::invalid_input, "{}: {}", printable(origin), error.what());
  }
}

}  // namespace

void DefaultsSource::set_source(const std::string& given) {
  uses_models_file_ = given == "model" || given == "auto";
  if (uses_models_file_ || given == "openai" || given == "vllm") return;
  const std::filesystem::path file = std::filesystem::path(given) / kFileName;
  if (given.empty() || !is_file(file)) {
    fail(ErrorKind::invalid_input,
         "--generation-config is {}; expected model (or auto), openai (or vllm), or a folder with a {}",
         in_quotes(given), kFileName);
  }
  other_file_ = JsonValue::read(file);
  check_users_config(other_file_, file.string());
}

void DefaultsSource::set_overrides(const std::string& json) {
  constexpr const char* kFlag = "--override-generation-config";
  overrides_ = JsonValue::parse(json, kFlag);
  if (!overrides_.is_object()) overrides_.refuse("expected an object");
  for (const std::string& key : overrides_.keys()) {
    if (std::ranges::count(kUsersKeys, key) == 0)
      overrides_[key].refuse("the known keys are " + join(kUsersKeys, ", "));
  }
  check_users_config(overrides_, kFlag);
}

GenerationDefaults DefaultsSource::read(ModelFiles& files) const {
  GenerationDefaults defaults;
  if (uses_models_file_) read_models_file(files, defaults.sampling);
  read_users_config(other_file_, defaults);
  read_users_config(overrides_, defaults);
  return defaults;
}

std::string describe_defaults(const GenerationDefaults& defaults) {
  const SamplingParams& sampling = defaults.sampling;
  std::vector<std::string> parts;
  const auto note = [&](std::string_view name, auto member) {
    if (sampling.*member != kPlainSampling.*member) parts.push_back(fmt::format("{} {}", name, sampling.*member));
  };
  note("temperature", &SamplingParams::temperature);
  note("top_k", &SamplingParams::top_k);
  note("top_p", &SamplingParams::top_p);
  note("min_p", &SamplingParams::min_p);
  note("repetition_penalty", &SamplingParams::repetition_penalty);
  note("presence_penalty", &SamplingParams::presence_penalty);
  note("frequency_penalty", &SamplingParams::frequency_penalty);
  if (defaults.max_new_tokens) parts.push_back(fmt::format("at most {} new tokens", *defaults.max_new_tokens));
  return join(parts, ", ");
}

}  // namespace tilewright::server
