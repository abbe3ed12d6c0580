#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "text/answer_formats.h"
#include "text/grammar/schema.h"
#include "text/tokenizer.h"

// Structured output: from what a request asks of its answer to the Grammar that a Matcher follows.
namespace tilewright::grammar {

struct Grammar;

struct Tool {
  std::string name;
  Schema parameters;
};

struct Constraint {
  // Without it the answer is free text if `call_format` is set and calls are optional.
  std::optional<Schema> content;
  // The tools that may be called, each as {"name": NAME, "arguments": {...}}.
  std::vector<Tool> tools;
  const CallFormat* call_format = nullptr;  // what stands around calls; its syntax is `envelope`
  bool must_call = false, allows_many_calls = true;
  // Null if the model can't reason here. Reasoning is free text.
  const ReasoningFormat* reasoning = nullptr;
  bool starts_in_reasoning = false;
  std::vector<TokenId> marker_tokens;  // the special tokens of those two formats
};

// Throws a FieldError, which names the keyword at fault.
std::shared_ptr<const Grammar> compile(const Constraint& constraint);

}  // namespace tilewright::grammar
