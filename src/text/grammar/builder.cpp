#include "text/grammar/builder.h"

#include <algorithm>
#include <utility>

#include "text/grammar/characters.h"
#include "text/grammar/regex.h"

namespace tilewright::grammar {
namespace {

using Kind = Rule::Kind;

constexpr int32_t kImpossible = kMaxNesting + 1;
// An int64 and a finite double hold these, and a model can't spend its tokens on digits.
constexpr std::string_view kInteger = R"(^(0|-?[1-9]\d{0,17})$)";
constexpr std::string_view kNumber = R"(^-?(0|[1-9]\d{0,17})(\.\d{1,18})?([eE][+-]?\d{1,2})?$)";

template <class Map>
RuleId remembered(Map& rules, const typename Map::key_type& key, const auto& make) {
  const auto found = rules.find(key);
  return found != rules.end() ? found->second : rules.emplace(key, make()).first->second;
}

}  // namespace

ChoiceId Builder::add_choice() {
  drafts_.emplace_back();
  return static_cast<ChoiceId>(drafts_.size() - 1);
}

ChoiceId Builder::choice_of(RuleId rule) {
  const ChoiceId choice = add_choice();
  add_option(choice, rule);
  return choice;
}

ChoiceId Builder::objects_of(ChoiceId other) {
  const ChoiceId choice = add_choice();
  drafts_[choice] = {.included = {other}, .takes_only_objects = true};
  return choice;
}

ChoiceId Builder::any_value() {
  if (any_value_ != kNone) return any_value_;
  any_value_ = add_choice();
  drafts_[any_value_].rules = {string(), any_number(false), one_of({"true", "false", "null"}),
                               array({{.value = any_value_, .repeats = true}}, {}),
                               object({{.value = any_value_, .key = string(), .repeats = true}})};
  return any_value_;
}

RuleId Builder::add(const Rule& rule) {
  grammar_.rules.push_back(rule);
  return static_cast<RuleId>(grammar_.rules.size() - 1);
}

RuleId Builder::text(const Nfa& nfa, Interval length) {
  const StateId start = nfa.add_to(grammar_.automata, length);
  return add({.kind = Kind::text, .start = start, .nesting = start == kNone ? kImpossible : 0});
}

RuleId Builder::one_of(const std::vector<std::string>& texts) {
  return remembered(lists_, texts, [&] {
    Nfa nfa(budget_);
    for (const std::string& each : texts) nfa.accept(nfa.after(Nfa::kStart, each));
    return text(nfa);
  });
}

// Each character has one spelling here, so no escape can disguise one of the texts.
RuleId Builder::string_other_than(const std::vector<std::string>& texts) {
  if (texts.empty()) return string();
  Nfa nfa(budget_);
  nfa.accept(nfa.after(add_pattern(nfa, nfa.after(Nfa::kStart, "\""), "^"), "\""));
  for (const std::string& each : texts) nfa.link(nfa.after(Nfa::kStart, each), nfa.add(Nfa::Mark::rejects));
  return text(nfa);
}

RuleId Builder::string(Interval length) {
  if (any_character_ == kNone) {
    Nfa nfa(budget_);
    nfa.accept(add_any_spelling(nfa, Nfa::kStart));
    any_character_ = nfa.add_to(grammar_.automata);
  }
  return remembered(strings_, {length.first, length.last}, [&] {
    return add({.kind = Kind::string,
                .start = any_character_,
                .length = length,
                .nesting = length.first > length.last ? kImpossible : 0});
  });
}

RuleId Builder::string_matching(std::string_view pattern, Interval length) {
  return remembered(patterns_, {std::string(pattern), length.first, length.last}, [&] {
    if (patterns_.size() == kMaxPatterns) {
      fail(ErrorKind::unsupported, "the request is past the limit of {} different patterns and formats", kMaxPatterns);
    }
    Nfa nfa(budget_);
    nfa.accept(nfa.after(add_pattern(nfa, nfa.after(Nfa::kStart, "\""), pattern), "\""));
    return text(nfa, length);
  });
}

RuleId Builder::any_number(bool is_integer) {
  return remembered(numbers_, is_integer, [&] {
    Nfa nfa(budget_);
    nfa.accept(add_pattern(nfa, Nfa::kStart, is_integer ? kInteger : kNumber));
    return text(nfa);
  });
}

RuleId Builder::number(const NumberRange& range) {
  return remembered(ranges_, {range.min, range.max, range.step}, [&] {
    if (ranges_.size() == kMaxNumberRanges) {
      fail(ErrorKind::unsupported, "the request is past the limit of {} different ranges of numbers", kMaxNumberRanges);
    }
    return add({.kind = Kind::number, .range = range, .nesting = range.is_empty() ? kImpossible : 0});
  });
}

RuleId Builder::array(const std::vector<Member>& items, Interval length) {
  if (items.empty() || !items.back().repeats) length.last = std::min(length.last, static_cast<int32_t>(items.size()));
  std::vector<Member> marked = items;
  for (int32_t i = 0; i < std::ssize(marked); ++i) marked[i].is_required = i < length.first;
  return container(Kind::array, marked, length);
}

RuleId Builder::object(const std::vector<Member>& properties) { return container(Kind::object, properties, {}); }

RuleId Builder::container(Kind kind, const std::vector<Member>& members, Interval length) {
  const Run run{static_cast<int32_t>(grammar_.members.size()), static_cast<int32_t>(members.size())};
  grammar_.members.insert(grammar_.members.end(), members.begin(), members.end());
  return add({.kind = kind, .length = length, .members = run, .nesting = kImpossible});
}

// Choices may include each other in a circle.
void Builder::gather_options() {
  constexpr size_t kCostOfOption = 8;
  std::vector<ChoiceId> reached_from(drafts_.size(), kNone);
  for (ChoiceId choice = 0; choice < std::ssize(drafts_); ++choice) {
    std::vector<RuleId> rules;
    for (std::vector<ChoiceId> unvisited{choice}; !unvisited.empty();) {
      const ChoiceId next = unvisited.back();
      unvisited.pop_back();
      if (std::exchange(reached_from[next], choice) == choice) continue;
      const Draft& draft = drafts_[next];
      budget_.spend(kCostOfOption * (draft.rules.size() + draft.included.size()));
      rules.insert(rules.end(), draft.rules.begin(), draft.rules.end());
      unvisited.insert(unvisited.end(), draft.included.begin(), draft.included.end());
    }
    if (drafts_[choice].takes_only_objects) {
      std::erase_if(rules, [&](RuleId rule) { return grammar_.rules[rule].kind != Kind::object; });
    }
    std::ranges::sort(rules);
    rules.erase(std::unique(rules.begin(), rules.end()), rules.end());
    const Run options{static_cast<int32_t>(grammar_.options.size()), static_cast<int32_t>(rules.size())};
    grammar_.choices.push_back({options, kImpossible});
    grammar_.options.insert(grammar_.options.end(), rules.begin(), rules.end());
  }
}

int32_t Builder::nesting_of(const Rule& container) const {
  if (container.length.first > container.length.last) return kImpossible;
  int32_t inside = 0;
  for (const Member& member : container.members.of(grammar_.members)) {
    if (member.is_required) inside = std::max(inside, grammar_.choices[member.value].nesting);
  }
  return std::min(inside + 1, kImpossible);
}

// Each round settles one more level.
void Builder::measure_nesting() {
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (Choice& choice : grammar_.choices) {
      for (const RuleId rule : choice.options.of(grammar_.options)) {
        choice.nesting = std::min(choice.nesting, grammar_.rules[rule].nesting);
      }
    }
    for (Rule& rule : grammar_.rules) {
      if (rule.kind != Kind::array && rule.kind != Kind::object) continue;
      const int32_t nesting = nesting_of(rule);
      has_changed |= std::exchange(rule.nesting, nesting) != nesting;
    }
  }
}

Grammar Builder::finish(const Nfa& frame) {
  gather_options();
  measure_nesting();
  grammar_.frame = frame.add_to(grammar_.automata);
  return std::move(grammar_);
}

}  // namespace tilewright::grammar
