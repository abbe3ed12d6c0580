#pragma once

#include <deque>
#include <map>
#include <utility>

#include "text/grammar/builder.h"
#include "text/grammar/keywords.h"
#include "text/grammar/schema.h"

namespace tilewright::grammar {

// Turns JSON Schemas into rules. Every value that the rules allow meets its schema, but not the other way round:
// properties come in their listed order, and unlisted ones only where `additionalProperties` invites them.
class SchemaReader {
 public:
  explicit SchemaReader(Builder& builder) : builder_(builder) {}

  // Throws a FieldError for a bad schema, one past a limit, and a keyword that would not be enforced.
  ChoiceId read(const Schema& root);

 private:
  // It is filled in later, so references may go in circles and the stack stays shallow.
  ChoiceId choice_for(const Schema& schema);
  void fill(ChoiceId choice, const Schema& schema, const Schema& root);
  void add_listed(ChoiceId choice, const Schema& schema);
  void add_types(ChoiceId choice, const Schema& schema);
  RuleId constant(const Schema& value);
  RuleId number(const Schema& schema, bool is_integer);
  RuleId string(const Schema& schema);
  RuleId array(const Schema& schema);
  RuleId object(const Schema& schema);
  void count_subschema(const Schema& schema);

  Builder& builder_;
  std::map<const jinja::Dict*, ChoiceId> choices_;
  std::deque<std::pair<ChoiceId, Schema>> unfilled_;
  size_t bytes_ = 0;
  int subschemas_ = 0;
};

}  // namespace tilewright::grammar
