#include "server/sampling_defaults.h"

#include <vector>

#include "engine/schedule/request_json.h"
#include "support/field_error.h"
#include "support/strings.h"

namespace tilewright::server {

SamplingParams read_sampling_defaults(ModelFiles& files) {
  SamplingParams sampling = kPlainSampling;
  const auto path = files.find_optional("generation_config.json");
  if (!path) return sampling;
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
  return sampling;
}

std::string describe_defaults(const SamplingParams& sampling) {
  std::vector<std::string> parts;
  const auto note = [&](std::string_view name, auto member) {
    if (sampling.*member != kPlainSampling.*member) parts.push_back(fmt::format("{} {}", name, sampling.*member));
  };
  note("temperature", &SamplingParams::temperature);
  note("top_k", &SamplingParams::top_k);
  note("top_p", &SamplingParams::top_p);
  note("min_p", &SamplingParams::min_p);
  note("repetition_penalty", &SamplingParams::repetition_penalty);
  return join(parts, ", ");
}

}  // namespace tilewright::server
