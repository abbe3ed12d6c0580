#include "text/chat_template.h"

#include "support/error.h"
#include "support/files.h"
#include "support/strings.h"
#include "text/jinja/json.h"
#include "text/jinja/limits.h"
#include "text/jinja/template.h"
#include "text/tokenizer_config.h"
#include "text/unicode.h"

namespace tilewright {
namespace {

namespace fs = std::filesystem;
using jinja::Value;
using text::is_present;
using text::member;

Value parse_object(std::string_view json, const std::string& what) {
  Value object = jinja::parse_json(json, what);
  if (!object.is<jinja::Dict>()) fail(ErrorKind::invalid_input, "{}: not a JSON object", printable(what));
  return object;
}

struct Template {
  std::string source;
  jinja::Block program;
};

Template parse_template(std::string_view source, const fs::path& origin) {
  try {
    if (source.empty()) fail(ErrorKind::invalid_input, "it is empty");
    return {std::string(source), jinja::parse(source)};
  } catch (const Error& error) {
    fail(error.kind(), "the chat template in {}: {}", printable(origin.string()), error.what());
  }
}

// The config holds one template, or a list of named ones.
std::optional<Template> template_in_config(const Value& config, const char* name, const fs::path& path) {
  const Value entry = member(config, "chat_template");
  if (entry.is<jinja::Undefined>() || entry.is<jinja::None>()) return std::nullopt;
  const bool is_default = std::string_view(name) == "default";
  Value source = entry;
  if (const auto* list = entry.get<jinja::List>()) {
    for (const Value& named : list->items) {
      if (member(named, "name") == name) source = member(named, "template");
    }
  }
  if (!is_default && (entry.is<std::string>() || source.is<jinja::List>())) return std::nullopt;
  if (!source.is<std::string>()) {
    fail(ErrorKind::invalid_input, "{}: chat_template is neither a string nor a list with a template named '{}'",
         printable(path.string()), name);
  }
  return parse_template(source.string(), path);
}

std::optional<Template> template_in_file(const fs::path& path) {
  return is_present(path) ? std::optional(parse_template(read_text_file(path, jinja::kMaxSourceBytes), path))
                          : std::nullopt;
}

}  // namespace

struct ChatTemplate::Parts {
  std::string render(const Value& messages, const ChatOptions& options) const {
    jinja::Variables variables = defaults;
    const Value given = parse_object(options.variables, "the chat template's variables");
    for (const auto& [name, value] : given.dict().entries) variables[name.string()] = value;
    variables["messages"] = messages;
    variables["add_generation_prompt"] = options.add_generation_prompt;
    const jinja::Block& program = with_tools && !variables["tools"].is<jinja::None>() ? with_tools->program : plain;
    try {
      return jinja::render(program, std::move(variables), options.max_steps);
    } catch (const Error& error) {
      fail(error.kind(), "chat template: {}", error.what());
    }
  }

  jinja::Block plain;
  std::optional<Template> with_tools;
  std::string source;
  jinja::Variables defaults;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

std::optional<ChatTemplate> ChatTemplate::load(const fs::path& model_folder, const ChatOverrides& overrides) {
  const fs::path config_path = model_folder / "tokenizer_config.json";
  const Value config = text::read_optional_object(config_path);
  Parts parts;
  std::optional<Template> plain = overrides.source ? parse_template(*overrides.source, overrides.origin)
                                                   : template_in_file(model_folder / "chat_template.jinja");
  if (plain) {
    if (!overrides.source)
      parts.with_tools = template_in_file(model_folder / "additional_chat_templates/tool_use.jinja");
  } else {
    plain = template_in_config(config, "default", config_path);
    parts.with_tools = template_in_config(config, "tool_use", config_path);
  }
  if (!plain) {
    // The processor's file, which is the only place where Mistral Small 3.1 has its template.
    const fs::path path = model_folder / "chat_template.json";
    plain = template_in_config(text::read_optional_object(path), "default", path);
  }
  if (!plain) return std::nullopt;
  parts.plain = std::move(plain->program);
  parts.source = plain->source + (parts.with_tools ? parts.with_tools->source : "");
  for (const auto& [name, token] : text::TokenizerConfig::read(model_folder).named_tokens) {
    parts.defaults[name] = token;
  }
  parts.defaults["tools"] = parts.defaults["documents"] = jinja::None{};
  const Value given = parse_object(overrides.variables, "the chat template's default variables");
  for (const auto& [name, value] : given.dict().entries) parts.defaults[name.string()] = value;
  return ChatTemplate(std::make_shared<const Parts>(std::move(parts)));
}

const std::string& ChatTemplate::source() const { return parts_->source; }

std::string ChatTemplate::render(std::span<const ChatMessage> messages, const ChatOptions& options) const {
  jinja::Values list;
  for (const ChatMessage& message : messages) {
    if (text::find_invalid_utf8(message.role) || text::find_invalid_utf8(message.content)) {
      fail(ErrorKind::invalid_input, "message {} is not UTF-8", list.size() + 1);
    }
    list.emplace_back(jinja::Entries{{"role", message.role}, {"content", message.content}});
  }
  return parts_->render(std::move(list), options);
}

std::string ChatTemplate::render_json(std::string_view messages, const ChatOptions& options) const {
  const Value list = jinja::parse_json(messages, "the messages");
  if (!list.is<jinja::List>()) fail(ErrorKind::invalid_input, "the messages: not a JSON array");
  return parts_->render(list, options);
}

}  // namespace tilewright
