#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "text/grammar/grammar.h"

namespace tilewright::grammar {

// Puts a Grammar together. A rule that no value can meet may be added like any other, and is never offered.
class Builder {
 public:
  Budget& budget() { return budget_; }

  // It is empty at first, so that rules can refer to it before it is known.
  ChoiceId add_choice();
  ChoiceId choice_of(RuleId rule);
  void add_option(ChoiceId choice, RuleId rule) { drafts_[choice].rules.push_back(rule); }
  // Gives `choice` all the options that `other` ends up with.
  void include(ChoiceId choice, ChoiceId other) { drafts_[choice].included.push_back(other); }
  // Those options of `other` that are objects. No choice may include it.
  ChoiceId objects_of(ChoiceId other);
  ChoiceId any_value();

  // Each text is a scalar as JSON.
  RuleId one_of(const std::vector<std::string>& texts);
  RuleId string_other_than(const std::vector<std::string>& texts);
  RuleId string(Interval length = {});
  RuleId string_matching(std::string_view pattern, Interval length);
  RuleId any_number(bool is_integer);
  RuleId number(const NumberRange& range);
  RuleId array(const std::vector<Member>& items, Interval length);
  RuleId object(const std::vector<Member>& properties);

  // Ends the building.
  Grammar finish(const Nfa& frame);

 private:
  struct Draft {
    std::vector<RuleId> rules;
    std::vector<ChoiceId> included;
    bool takes_only_objects = false;
  };

  RuleId add(const Rule& rule);
  RuleId text(const Nfa& nfa, Interval length = {});
  RuleId container(Rule::Kind kind, const std::vector<Member>& members, Interval length);
  void gather_options();
  void measure_nesting();
  int32_t nesting_of(const Rule& container) const;

  Budget budget_;
  Grammar grammar_;
  std::vector<Draft> drafts_;
  // Equal rules are one, so that a Recognizer follows them once.
  std::map<std::vector<std::string>, RuleId> lists_;
  std::map<std::pair<int32_t, int32_t>, RuleId> strings_;
  std::map<std::tuple<std::string, int32_t, int32_t>, RuleId> patterns_;
  std::map<bool, RuleId> numbers_;
  std::map<std::tuple<Decimal, Decimal, Decimal>, RuleId> ranges_;
  StateId any_character_ = kNone;
  ChoiceId any_value_ = kNone;
};

}  // namespace tilewright::grammar
