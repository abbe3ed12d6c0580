#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/api/prompt.h"
#include "text/answer_parser.h"

// What a request asks of the form of its answers. In each function, `text` is the JSON that `body` was read from.
namespace tilewright::server {

using SharedGrammar = std::shared_ptr<const grammar::Grammar>;

struct ToolChoice {
  // Refuses a choice that `tools` can't meet.
  static ToolChoice read(const JsonValue& choice, const Tools& tools);

  bool may_call = true, must_call = false;
  std::optional<std::string> name;
};

// From `response_format`. Null if the text is free.
SharedGrammar constrain_completion(const JsonValue& body, std::string_view text, const ServedModel& model);

// From `response_format`, the choice and the strict tools. Null if the answer is free; otherwise `syntax` is changed to
// read what the grammar allows. `prompt` is the rendered chat.
SharedGrammar constrain_chat(const JsonValue& body, std::string_view text, const ToolChoice& choice,
                             std::string_view prompt, const ServedModel& model, AnswerSyntax& syntax);

// SGLang's `json_schema`, which is JSON in a string. The prompts of a batch that have the same share its grammar.
class SchemaStrings {
 public:
  // Null if it is absent or empty.
  SharedGrammar read(const JsonValue& schema, const ServedModel& model);

 private:
  std::map<std::string, SharedGrammar> grammars_;
};

}  // namespace tilewright::server
