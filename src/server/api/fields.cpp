#include "server/api/fields.h"

#include <algorithm>
#include <array>

#include "support/strings.h"

namespace tilewright::server {
namespace {

// A batch reads its shared fields again for each prompt.
constexpr size_t kMaxFields = 256;

// A field of OpenAI's, vLLM's or SGLang's for something that this server can't do.
struct Unsupported {
  std::string_view names;     // with spaces between them
  std::string_view feature;   // completes "this server doesn't support"
  std::string_view harmless;  // values as compact JSON, with spaces between them
};

constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"tools tool_choice", "tools outside a chat", R"("none" "auto")"},
    {"functions function_call", "the form that came before `tools`", R"("none" "auto")"},
    {"response_format", "constrained output", R"({"type":"text"})"},
    {"json_schema regex ebnf grammar structural_tag structured_outputs guided_json guided_regex "
     "guided_choice guided_grammar",
     "constrained output", ""},
    {"image_data video_data audio_data audio modalities input_embeds prompt_embeds", "anything but text",
     R"(["text"])"},
    {"lora_path lora_id lora_request", "LoRA adapters", ""},
    {"use_beam_search early_stopping", "beam search", "false"},
    {"length_penalty num_beams", "beam search", "1"},
    {"suffix", "filling in the middle", ""},
    {"stop_regex", "stopping at a regex", ""},
    {"bad_words allowed_token_ids logits_processors custom_logit_processor", "changing logits but by logit_bias", ""},
    {"truncate_prompt_tokens", "cutting a prompt short", ""},
    {"echo continue_final_message", "echoing or continuing a message", "false"},
    {"chat_template", "a chat template other than the model's", ""},
    {"prompt_logprobs token_ids_logprob", "this form of log-probabilities", ""},
    {"return_hidden_states return_routed_experts return_entropy", "returning the model's inner values", "false"},
});

const Unsupported* find_unsupported(std::string_view name) {
  for (const Unsupported& field : kUnsupported) {
    const auto names = split(field.names, ' ');
    if (std::ranges::find(names, name) != names.end()) return &field;
  }
  return nullptr;
}

bool is_empty(const JsonValue& value) {
  if (value.is_list()) return value.size() == 0;
  if (value.is_object()) return value.keys().empty();
  return !value || (value.is_text() && value.text().empty());
}

bool is_one_of(const JsonValue& value, std::string_view spellings) {
  const std::string spelled = value.dump();
  return std::ranges::any_of(split(spellings, ' '), [&](std::string_view spelling) {
    return spelling == spelled || (value.is_number() && parse_real(spelling) == value.number());
  });
}

}  // namespace

JsonValue parse_body(const HttpRequest& request) {
  JsonValue body = JsonValue::parse(request.body, "the request");
  if (!body.is_object()) body.refuse("expected an object");
  return body;
}

void refuse_other_fields(const JsonValue& object, std::initializer_list<FieldNames> known) {
  if (!object) return;
  const std::vector<std::string> keys = object.keys();
  if (keys.size() > kMaxFields) object.refuse(fmt::format("expected at most {} fields", kMaxFields));
  for (const std::string& key : keys) {
    const auto has_key = [&](FieldNames names) { return std::ranges::find(names, key) != names.end(); };
    const JsonValue value = object[key];
    if (std::ranges::any_of(known, has_key) || is_empty(value)) continue;
    const Unsupported* field = find_unsupported(key);
    if (field == nullptr) value.refuse("this route has no such field", ErrorKind::unsupported);
    if (is_one_of(value, field->harmless)) continue;
    value.refuse(fmt::format("this server doesn't support {}", field->feature), ErrorKind::unsupported);
  }
}

bool is_explicit_null(const JsonValue& object, std::string_view key) {
  if (!object || object[key]) return false;
  const std::vector<std::string> keys = object.keys();
  return std::ranges::find(keys, key) != keys.end();
}

}  // namespace tilewright::server
