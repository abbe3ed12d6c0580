#include "server/api/chat_prompt.h"

#include <utility>

#include "server/api/fields.h"
#include "server/api/messages.h"
#include "support/json/object.h"
#include "support/strings.h"
#include "text/jinja/json.h"
#include "text/tokenizer_config.h"

namespace tilewright::server {
namespace {

constexpr size_t kMaxTools = 1024;
constexpr auto kToolFields = std::to_array<std::string_view>({"type", "function", "cache_control"});

Tools read_tools(const JsonValue& list) {
  Tools tools;
  if (list && list.size() > kMaxTools) list.refuse(fmt::format("expected at most {} tools", kMaxTools));
  for (const JsonValue& tool : list.items()) {
    if (tool["type"].text() != "function") tool["type"].refuse("expected function", ErrorKind::unsupported);
    const JsonValue function = tool["function"];  // the template gets all its fields, known or not
    refuse_other_fields(tool, {kToolFields});
    if (function["strict"].flag_or(false)) {
      function["strict"].refuse("this server doesn't support constrained output", ErrorKind::unsupported);
    }
    const bool is_new = tools.emplace(function["name"].text(), parameter_types_of(function["parameters"])).second;
    if (!is_new) function["name"].refuse("an earlier tool has that name");
  }
  return tools;
}

bool may_call(const JsonValue& choice) {
  const std::string word = choice.is_object() ? "required" : choice.text_or("auto");
  if (word == "required") choice.refuse("this server doesn't support constrained output", ErrorKind::unsupported);
  if (word != "auto" && word != "none") choice.refuse("expected auto or none");
  return word == "auto";
}

// JsonValue sorts an object's keys, and a model writes arguments in the order in which it saw them.
std::string tools_in_order(std::string_view body) {
  return jinja::to_json(text::member(jinja::parse_json(body, "the request"), "tools"), {});
}

// `tools` is their JSON, or empty.
std::string read_template_variables(const JsonValue& body, const std::string& tools) {
  const JsonValue variables = body["chat_template_kwargs"];
  // transformers takes these as its own arguments, so the template would not see them.
  for (const std::string_view key : {"messages", "add_generation_prompt", "continue_final_message", "chat_template"}) {
    if (variables[key]) variables[key].refuse("it is no variable of the template", ErrorKind::unsupported);
  }
  std::vector<std::string> members;
  const auto add = [&](std::string_view key, const std::string& json) {
    if (!variables[key]) members.push_back(fmt::format(R"("{}":{})", key, json));
  };
  if (!tools.empty()) add("tools", tools);
  if (const JsonValue effort = body["reasoning_effort"]) {
    add("reasoning_effort", JsonObject::spell(effort.text()));
    // Most templates have only a switch, under one of these names.
    for (const char* key : {"enable_thinking", "thinking"}) add(key, JsonObject::spell(effort.text() != "none"));
  }
  if (const std::string given = variables ? variables.dump() : "{}"; given != "{}") {
    members.push_back(given.substr(1, given.size() - 2));
  }
  return "{" + join(members, ",") + "}";
}

std::string render(const ChatTemplate& chat, const std::vector<Message>& messages, const ChatOptions& options,
                   bool has_calls) {
  try {
    return chat.render_json(spell_messages(messages, Arguments::object), options);
  } catch (const Error&) {
    if (!has_calls) throw;
    // DeepSeek's templates join the arguments to a string.
    return chat.render_json(spell_messages(messages, Arguments::text), options);
  }
}

}  // namespace

Chat read_chat(const JsonValue& body, std::string_view text, const ServedModel& model) {
  const JsonValue list = body["messages"];
  if (list.size() == 0) list.refuse("expected at least one message");
  if (std::cmp_greater(list.size(), model.context)) {
    list.refuse(fmt::format("its {} messages can't fit in a context of {} tokens", list.size(), model.context));
  }
  const ChatFormats& formats = model.chat_formats;
  Chat chat{.syntax = {.reasoning = formats.reasoning, .tools = read_tools(body["tools"])}};
  std::vector<Message> messages;
  for (const JsonValue& message : list.items())
    chat.earlier_calls += messages.emplace_back(read_message(message)).calls.size();
  const bool offers_tools = may_call(body["tool_choice"]) && !chat.syntax.tools.empty();
  const std::string tools = offers_tools ? tools_in_order(text) : "";
  const ChatOptions options{.add_generation_prompt = body["add_generation_prompt"].flag_or(true),
                            .variables = read_template_variables(body, tools)};
  if (!model.chat_template) list.refuse("the model has no chat template; send a prompt to /v1/completions");

  if (offers_tools) {
    if (formats.calls == nullptr) {
      body["tools"].refuse("the model's template has no known format of calls; name one with --tool-call-parser",
                           ErrorKind::unsupported);
    }
    chat.syntax.calls = formats.calls;
    if (!formats.template_lists_tools) describe_tools(messages, tools, *formats.calls);
  }
  if (!formats.template_writes_calls && formats.calls != nullptr) write_calls_as_text(messages, *formats.calls);
  const std::string prompt = render(*model.chat_template, messages, options, chat.earlier_calls != 0);
  chat.syntax.starts_in_reasoning = formats.reasoning != nullptr && opens_reasoning(prompt, *formats.reasoning);
  chat.prompt = {.field = list.path(), .ids = encode(prompt, list, model, read_add_special_tokens(body, false))};
  return chat;
}

}  // namespace tilewright::server
