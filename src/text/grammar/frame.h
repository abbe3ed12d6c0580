#pragma once

#include "text/answer_parser.h"
#include "text/grammar/grammar.h"

namespace tilewright::grammar {

// The parts of an answer around its JSON.
struct Frame {
  // Null if the model can't reason here.
  const ReasoningFormat* reasoning = nullptr;
  bool starts_in_reasoning = false;
  // What may follow any reasoning: a value, free text, calls, or either of the first two with calls.
  ChoiceId value = kNone;
  bool allows_text = false;
  // Each block of calls is one of the format's `opens`, a value of `calls`, and its `close`.
  const CallFormat* call_format = nullptr;
  ChoiceId calls = kNone;
  bool allows_many_blocks = true;
};

// For Grammar::frame. It finds each marker where an AnswerParser does.
void add_frame(Nfa& nfa, const Frame& frame);

}  // namespace tilewright::grammar
