#include "server/api/constraint.h"

#include <algorithm>
#include <array>
#include <utility>

#include "server/api/fields.h"
#include "support/field_error.h"
#include "support/strings.h"
#include "text/grammar/compile.h"
#include "text/jinja/json.h"

namespace tilewright::server {
namespace {

using grammar::Schema;

constexpr size_t kMaxSchemasInBatch = 16;
constexpr std::string_view kAnyObject = R"({"type": "object"})", kNoArguments = R"({"properties": {}})";

constexpr auto kFormatFields = std::to_array<std::string_view>({"type"});
constexpr auto kSchemaFormatFields = std::to_array<std::string_view>({"json_schema"});
// A schema is enforced whatever `strict` says.
constexpr auto kJsonSchemaFields = std::to_array<std::string_view>({"schema", "name", "description", "strict"});
constexpr auto kChoiceFields = std::to_array<std::string_view>({"type", "function"});
constexpr auto kChosenFunctionFields = std::to_array<std::string_view>({"name"});

// JsonValue sorts an object's keys, and a schema's order is the order of the answer.
Schema in_order(std::string_view json, const std::string& path) {
  return {jinja::parse_json(json, "the request"), path};
}

std::optional<Schema> read_response_format(const JsonValue& body, std::string_view text, const ServedModel& model) {
  const JsonValue format = body["response_format"];
  if (!format || format.keys().empty()) return std::nullopt;
  const std::string type = format["type"].text();
  if (type != "text" && type != "json_object" && type != "json_schema") {
    format["type"].refuse("expected text, json_object or json_schema", ErrorKind::unsupported);
  }
  refuse_other_fields(format, {kFormatFields, type == "json_schema" ? kSchemaFormatFields : FieldNames()});
  if (type == "text") return std::nullopt;
  require_tokenizer(model, format);
  if (type == "json_object") return in_order(kAnyObject, format.path());
  const JsonValue described = format["json_schema"];
  refuse_other_fields(described, {kJsonSchemaFields});
  if (!described["schema"]) described["schema"].refuse("expected a JSON Schema");
  return in_order(text, "")["response_format"]["json_schema"]["schema"];
}

bool is_strict(const JsonValue& tool) { return tool["function"]["strict"].flag_or(false); }

std::vector<grammar::Tool> read_callable_tools(const JsonValue& list, std::string_view text, const ToolChoice& choice) {
  const std::vector<Schema> ordered = in_order(text, "")["tools"].items();
  std::vector<grammar::Tool> tools;
  for (size_t index = 0; index < ordered.size(); ++index) {
    const JsonValue tool = list.item(index), parameters = tool["function"]["parameters"];
    std::string name = tool["function"]["name"].text();
    if (choice.name && choice.name != name) continue;
    const bool is_enforced = choice.must_call || is_strict(tool);
    tools.push_back({std::move(name), is_enforced && parameters
                                          ? ordered[index]["function"]["parameters"]
                                          : in_order(is_enforced ? kNoArguments : kAnyObject, parameters.path())});
  }
  return tools;
}

}  // namespace

ToolChoice ToolChoice::read(const JsonValue& choice, const Tools& tools) {
  if (choice.is_object()) {
    if (choice["type"].text() != "function") choice["type"].refuse("expected function", ErrorKind::unsupported);
    refuse_other_fields(choice, {kChoiceFields});
    refuse_other_fields(choice["function"], {kChosenFunctionFields});
    const JsonValue name = choice["function"]["name"];
    if (!tools.contains(name.text())) name.refuse("expected the name of one of the tools");
    return {.must_call = true, .name = name.text()};
  }
  const std::string word = choice.text_or("auto");
  if (word != "auto" && word != "none" && word != "required")
    choice.refuse("expected auto, none, required or a function");
  if (word == "required" && tools.empty()) choice.refuse("the request has no tools");
  return {.may_call = word != "none" && !tools.empty(), .must_call = word == "required"};
}

SharedGrammar constrain_completion(const JsonValue& body, std::string_view text, const ServedModel& model) {
  std::optional<Schema> content = read_response_format(body, text, model);
  return content ? grammar::compile({.content = std::move(content)}) : nullptr;
}

SharedGrammar constrain_chat(const JsonValue& body, std::string_view text, const ToolChoice& choice,
                             std::string_view prompt, const ServedModel& model, AnswerSyntax& syntax) {
  const ChatFormats& formats = model.chat_formats;
  grammar::Constraint constraint{.content = read_response_format(body, text, model),
                                 .must_call = choice.must_call,
                                 .allows_many_calls = !choice.name && body["parallel_tool_calls"].flag_or(true),
                                 .starts_in_reasoning = syntax.starts_in_reasoning};
  const bool has_strict_tools = choice.may_call && std::ranges::any_of(body["tools"].items(), is_strict);
  if (!constraint.content && !choice.must_call && !has_strict_tools) return nullptr;

  // A template turns reasoning off by closing it in the prompt.
  if (formats.reasoning != nullptr && !trim(prompt).ends_with(formats.reasoning->close)) {
    constraint.reasoning = formats.reasoning;
    constraint.marker_tokens = formats.reasoning_tokens;
  }
  if (choice.must_call && constraint.reasoning != nullptr && !body["separate_reasoning"].flag_or(true)) {
    body["separate_reasoning"].refuse("a required call is found only after separate reasoning", ErrorKind::unsupported);
  }
  if (choice.may_call) {
    constraint.tools = read_callable_tools(body["tools"], text, choice);
    syntax.calls = constraint.call_format = choice.must_call ? &formats.required_calls : &formats.constrained_calls;
    constraint.marker_tokens.insert(constraint.marker_tokens.end(), formats.call_tokens.begin(),
                                    formats.call_tokens.end());
  }
  syntax.content_is_json = constraint.content || choice.must_call;
  return grammar::compile(constraint);
}

SharedGrammar SchemaStrings::read(const JsonValue& schema, const ServedModel& model) {
  const std::string json = schema.text_or("");
  if (json.empty()) return nullptr;
  require_tokenizer(model, schema);
  SharedGrammar& grammar = grammars_[json];
  if (grammar) return grammar;
  if (grammars_.size() > kMaxSchemasInBatch) {
    schema.refuse(fmt::format("expected at most {} different schemas in a batch", kMaxSchemasInBatch));
  }
  jinja::Value value;
  try {
    value = jinja::parse_json(json, schema.path());
  } catch (const Error& error) {
    throw FieldError(error.kind(), schema.path(), error.what());
  }
  return grammar = grammar::compile({.content = Schema(value, schema.path())});
}

}  // namespace tilewright::server
