#include "tools/cli/options/chat.h"

#include "engine/models/model.h"
#include "support/files.h"
#include "support/strings.h"
#include "text/jinja/limits.h"

namespace tilewright::cli {
namespace {

bool has_jinja_tag(std::string_view text) {
  return text.find("{{") != std::string_view::npos || text.find("{%") != std::string_view::npos;
}

std::string read_template(const std::string& file) {
  std::string text;
  try {
    text = read_text_file(file, jinja::kMaxSourceBytes);
  } catch (const Error& error) {
    fail(ErrorKind::invalid_input, "--chat-template: {}", error.what());
  }
  if (to_lower(file).ends_with(".json")) {
    // SGLang's own descriptions of a conversation are JSON too, and lack this key.
    return JsonValue::parse(text, "--chat-template: " + printable(file))["chat_template"].text();
  }
  if (!has_jinja_tag(text)) {
    fail(ErrorKind::invalid_input, "--chat-template: {} has no Jinja tag, so every chat would get the same prompt",
         printable(file));
  }
  return text;
}

}  // namespace

void ChatFlags::set_template(const std::string& given) {
  std::error_code ignored;
  is_file_ = std::filesystem::exists(given, ignored) && !std::filesystem::is_directory(given, ignored);
  if (!is_file_ && !has_jinja_tag(given)) {
    fail(ErrorKind::invalid_input,
         "--chat-template is {}, which is neither a file nor a Jinja template; there are no built-in ones",
         in_quotes(given));
  }
  template_ = given;
}

void ChatFlags::set_variables(const std::string& json) {
  const JsonValue variables = JsonValue::parse(json, "--default-chat-template-kwargs");
  if (!variables.is_object()) variables.refuse("expected an object");
  for (const std::string_view key :
       {"messages", "tools", "add_generation_prompt", "continue_final_message", "chat_template"}) {
    if (variables[key]) variables[key].refuse("it can have no default");
  }
  variables_ = json;
}

std::filesystem::path ChatFlags::fetch(ModelFiles& model, const Deployment& deployment) const {
  std::optional<ModelFiles> other = other_tokenizer_files(model, deployment);
  ModelFiles& files = other ? *other : model;
  if (template_) return files.folder();
  for (const char* file : {"chat_template.jinja", "chat_template.json"}) files.find_optional(file);
  return files.folder();
}

std::optional<ChatTemplate> ChatFlags::load(const std::filesystem::path& folder) const {
  ChatOverrides overrides{.variables = variables_.value_or("{}")};
  if (template_) {
    overrides.source = is_file_ ? read_template(*template_) : *template_;
    overrides.origin = is_file_ ? *template_ : "--chat-template";
  }
  return ChatTemplate::load(folder, overrides);
}

}  // namespace tilewright::cli
