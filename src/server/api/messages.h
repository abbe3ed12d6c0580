#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/json/value.h"
#include "text/tool_calls.h"

namespace tilewright::server {

struct EarlierCall {
  std::string id;
  ToolCall call;
};

// One of a request's `messages`.
struct Message {
  std::string role, content;
  std::optional<std::string> name, reasoning, tool_call_id;
  std::vector<EarlierCall> calls;
};

Message read_message(const JsonValue& message);

// Most templates take a call's arguments as an object, and some as its JSON text.
enum class Arguments { object, text };
// As the JSON list that templates expect.
std::string spell_messages(const std::vector<Message>& messages, Arguments arguments);

// For a template that knows nothing of calls: they become the assistant's text, and their results the user's.
void write_calls_as_text(std::vector<Message>& messages, const CallFormat& format);
// For one that doesn't list the tools. `tools` is their JSON.
void describe_tools(std::vector<Message>& messages, const std::string& tools, const CallFormat& format);

}  // namespace tilewright::server
