#pragma once

#include <array>
#include <string_view>

#include "server/api/prompt.h"
#include "text/answer_parser.h"

namespace tilewright::server {

// The fields of a body that read_chat reads.
inline constexpr auto kChatPromptFields =
    std::to_array<std::string_view>({"messages", "add_generation_prompt", "add_special_tokens", "chat_template_kwargs",
                                     "tools", "tool_choice", "reasoning_effort"});

struct Chat {
  Prompt prompt;
  AnswerSyntax syntax;  // of its answers
  size_t earlier_calls = 0;
};

// The messages and the tools of `body`, through the model's chat template. `text` is the JSON that it was read from.
Chat read_chat(const JsonValue& body, std::string_view text, const ServedModel& model);

}  // namespace tilewright::server
