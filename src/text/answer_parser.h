#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/tool_calls.h"

namespace tilewright {

// What to look for in the answers to one chat. A null format is not looked for.
struct AnswerSyntax {
  const ReasoningFormat* reasoning = nullptr;
  bool starts_in_reasoning = false;  // the prompt has opened it
  const CallFormat* calls = nullptr;
  Tools tools;
};

// Whether `prompt` ends with the format's opening.
bool opens_reasoning(std::string_view prompt, const ReasoningFormat& format);

// Splits an answer into reasoning, content and tool calls as it arrives. Each of them only grows, and how the text is
// cut makes no difference to the end. A call appears once it is whole, and what only began like one becomes content.
// Only the markers of what it finds are left out, with the whitespace next to them.
class AnswerParser {
 public:
  // `syntax` must outlive it.
  explicit AnswerParser(const AnswerSyntax& syntax);

  void push(std::string_view text);
  void finish();

  const std::string& reasoning() const { return reasoning_; }
  const std::string& content() const { return content_; }
  const std::vector<ToolCall>& calls() const { return calls_; }
  size_t bytes_held() const;

 private:
  enum class State { start, reasoning, content, call };

  // Each of these three takes from the front of `rest`, and returns whether another may go on.
  bool read_start(std::string_view& rest);
  bool read_text(std::string_view& rest);
  bool read_call(std::string_view& rest);
  void read();

  std::vector<std::string_view> markers_ahead() const;
  void add_text(std::string_view text);
  void pass_marker(State next);

  const AnswerSyntax* syntax_;
  State state_;
  bool has_ended_ = false;
  std::string unread_;
  std::string gap_;  // whitespace, which a marker may yet follow
  bool follows_marker_;
  std::string_view call_opening_;
  size_t searched_bytes_ = 0;  // of the call, for its close
  int attempts_ = 0, false_starts_ = 0;
  std::string reasoning_, content_;
  std::vector<ToolCall> calls_;
  size_t call_bytes_ = 0;
};

}  // namespace tilewright
