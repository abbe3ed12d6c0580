#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/answer_formats.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace tilewright::server {

// From --reasoning-parser and --tool-call-parser. Where one is not given, the template decides.
struct ParserNames {
  std::optional<std::string> reasoning, tool_calls;

  // Throws `invalid_input` for a name that no format has.
  void check() const;
};

// How a model's chats carry reasoning and tools.
struct ChatFormats {
  const ReasoningFormat* reasoning = nullptr;
  const CallFormat* calls = nullptr;  // null if the template takes tools in a way that we don't know
  // What the template lacks, the server writes into the messages' text.
  bool template_lists_tools = false, template_writes_calls = false;
  // The special tokens in the two formats' markers.
  std::vector<TokenId> reasoning_tokens, call_tokens;

  static ChatFormats of(const ChatTemplate& chat, const Tokenizer& tokenizer, const ParserNames& names);
};

}  // namespace tilewright::server
