#include "server/api/messages.h"

#include <array>
#include <utility>

#include "server/api/fields.h"
#include "support/json/object.h"
#include "support/strings.h"

namespace tilewright::server {
namespace {

// lm-evaluation-harness before 0.4.12 gives each message a `type`. The openai client sends back `parsed_arguments`.
constexpr auto kMessageFields = std::to_array<std::string_view>({"role", "content", "name", "type"});
constexpr auto kAssistantFields = std::to_array<std::string_view>({"reasoning", "reasoning_content", "tool_calls"});
constexpr auto kResultFields = std::to_array<std::string_view>({"tool_call_id"});
constexpr auto kPartFields = std::to_array<std::string_view>({"type", "text", "cache_control"});
constexpr auto kCallFields = std::to_array<std::string_view>({"id", "type", "function", "index"});
constexpr auto kFunctionFields = std::to_array<std::string_view>({"name", "arguments", "parsed_arguments"});

void require_text_type(const JsonValue& type) {
  if (type.text() != "text") type.refuse("this server doesn't support anything but text", ErrorKind::unsupported);
}

std::string read_role(const JsonValue& value) {
  std::string role = value.text();
  if (role == "developer") return "system";
  if (role == "system" || role == "user" || role == "assistant" || role == "tool") return role;
  value.refuse("expected system, developer, user, assistant or tool");
}

// Most templates expect a string, so parts are joined as vLLM joins them.
std::string read_content(const JsonValue& content) {
  if (content.is_text()) return content.text();
  if (!content.is_list()) content.refuse("expected a string, or a list of text parts");
  std::string text;
  for (size_t i = 0; i < content.size(); ++i) {
    const JsonValue part = content.item(i);
    require_text_type(part["type"]);
    refuse_other_fields(part, {kPartFields});
    text.append(i == 0 ? "" : "\n").append(part["text"].text());
  }
  return text;
}

// They go into the messages' JSON as they are, so that their keys keep their order.
std::string read_arguments(const JsonValue& arguments) {
  if (arguments.is_object()) return arguments.dump();
  std::string text(trim(arguments.text_or("")));
  if (text.empty()) return "{}";
  try {
    if (text.starts_with('{') && JsonValue::parse(text, "its text")) return text;
  } catch (const Error& error) {
    arguments.refuse(error.what());
  }
  arguments.refuse("expected a JSON object");
}

EarlierCall read_call(const JsonValue& call) {
  const JsonValue function = call["function"];
  refuse_other_fields(call, {kCallFields});
  refuse_other_fields(function, {kFunctionFields});
  return {call["id"].text(), {function["name"].text(), read_arguments(function["arguments"])}};
}

std::string with_member(const JsonObject& object, std::string_view name, const std::string& json) {
  std::string text = object.text();
  text.pop_back();
  return fmt::format(R"({},"{}":{}}})", text, name, json);
}

std::string spell_call(const EarlierCall& each, Arguments form) {
  const std::string arguments = form == Arguments::text ? JsonObject::spell(each.call.arguments) : each.call.arguments;
  const std::string function = with_member(JsonObject().add("name", each.call.name), "arguments", arguments);
  return with_member(JsonObject().add("id", each.id).add("type", "function"), "function", function);
}

std::string spell_message(const Message& message, Arguments form) {
  JsonObject json;
  json.add("role", message.role).add("content", message.content);
  if (message.name) json.add("name", *message.name);
  if (message.tool_call_id) json.add("tool_call_id", *message.tool_call_id);
  if (message.reasoning) json.add("reasoning_content", *message.reasoning).add("reasoning", *message.reasoning);
  // gpt-oss's name for it. Its template refuses that beside both calls and content.
  if (message.reasoning && (message.calls.empty() || message.content.empty())) json.add("thinking", *message.reasoning);
  if (message.calls.empty()) return json.text();
  std::vector<std::string> calls;
  calls.reserve(message.calls.size());
  for (const EarlierCall& each : message.calls) calls.push_back(spell_call(each, form));
  return with_member(json, "tool_calls", "[" + join(calls, ",") + "]");
}

// Only JSON arguments can be written with no template.
std::string written(const ToolCall& call, const CallFormat& format) {
  if (format.syntax == CallSyntax::tagged || format.syntax == CallSyntax::python) {
    fail(ErrorKind::unsupported, "tools: the parser {} needs a chat template that takes tools",
         split(format.names, ' ').front());
  }
  const std::string body =
      format.syntax == CallSyntax::envelope
          ? fmt::format(R"({{"name": {}, "arguments": {}}})", JsonObject::spell(call.name), call.arguments)
          : call.name + std::string(format.name_close) + call.arguments;
  return fmt::format("{}{}{}{}{}", format.is_unmarked ? "" : format.opens.front(), format.call_open, body,
                     format.call_close, format.close);
}

}  // namespace

Message read_message(const JsonValue& message) {
  Message read{.role = read_role(message["role"])};
  const bool is_assistant = read.role == "assistant";
  refuse_other_fields(message, {kMessageFields, is_assistant ? FieldNames(kAssistantFields) : FieldNames(),
                                read.role == "tool" ? FieldNames(kResultFields) : FieldNames()});
  if (message["type"]) require_text_type(message["type"]);
  if (!is_assistant || message["content"]) read.content = read_content(message["content"]);
  if (message["name"]) read.name = message["name"].text();
  if (read.role == "tool") read.tool_call_id = message["tool_call_id"].text();
  if (!is_assistant) return read;
  if (const JsonValue reasoning = message["reasoning"].or_else(message["reasoning_content"]))
    read.reasoning = reasoning.text();
  for (const JsonValue& call : message["tool_calls"].items()) read.calls.push_back(read_call(call));
  return read;
}

std::string spell_messages(const std::vector<Message>& messages, Arguments arguments) {
  std::vector<std::string> all;
  all.reserve(messages.size());
  for (const Message& message : messages) all.push_back(spell_message(message, arguments));
  return "[" + join(all, ",") + "]";
}

void write_calls_as_text(std::vector<Message>& messages, const CallFormat& format) {
  std::vector<Message> plain;
  bool follows_result = false;
  for (Message& message : messages) {
    for (const EarlierCall& each : std::exchange(message.calls, {})) {
      message.content.append(message.content.empty() ? "" : "\n").append(written(each.call, format));
    }
    const bool is_result = message.role == "tool";
    if (is_result) message = {.role = "user", .content = "<tool_response>\n" + message.content + "\n</tool_response>"};
    // Some templates insist that the roles alternate.
    if (std::exchange(follows_result, is_result) && message.role == "user") {
      plain.back().content.append("\n").append(message.content);
    } else {
      plain.push_back(std::move(message));
    }
  }
  messages = std::move(plain);
}

// Not in a message of its own, since some templates refuse the system's role.
void describe_tools(std::vector<Message>& messages, const std::string& tools, const CallFormat& format) {
  const std::string description = fmt::format(
      "You may call these tools:\n{}\n\nCall one only if you need it, by writing this with its name and arguments:\n{}",
      tools, written({"tool_name", R"({"parameter": "value"})"}, format));
  std::string& first = messages.front().content;
  first = messages.front().role == "system" ? first + "\n\n" + description : description + "\n\n" + first;
}

}  // namespace tilewright::server
