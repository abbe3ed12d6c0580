#include "text/grammar/recognizer.h"

#include <algorithm>
#include <utility>

namespace tilewright::grammar {
namespace {

using Kind = Rule::Kind;

// The states of a string outside its quotes.
constexpr StateId kUnopened = -2, kClosed = -3;
// A gap between JSON's tokens is one space, or a newline and an indent.
constexpr int8_t kLongestGap = 1 + 24;
constexpr int64_t kWorkOfStep = 8, kWorkOfPosition = 64, kWorkOfNumber = 4;

bool is_one_of(uint8_t byte, std::string_view bytes) {
  return bytes.find(static_cast<char>(byte)) != std::string_view::npos;
}

// Narrows `alike` so that it tells `byte` from `special`.
void set_apart(int32_t special, int32_t byte, Interval& alike) {
  if (byte >= special) alike.first = std::max(alike.first, special + (byte > special ? 1 : 0));
  if (byte <= special) alike.last = std::min(alike.last, special - (byte < special ? 1 : 0));
}

// A count that no longer matters stops growing, so that positions repeat.
int32_t counted(int32_t count, Interval length, int32_t distinct = 0) {
  return length.last == kUnlimited ? std::min(count + 1, std::max(length.first, distinct)) : count + 1;
}

template <class T>
void sort_distinct(std::vector<T>& values) {
  if (!std::ranges::is_sorted(values)) std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

Recognizer::Recognizer(const Grammar& grammar) : grammar_(&grammar) {
  successors_.emplace_back().fill(kUnknown);
  // The start must be the first to be numbered, and the value that it may begin with comes before it.
  entries_.emplace_back();
  const Position start = enter_frame(grammar.frame, kNone);
  entries_[kStart] = entries_[start];
}

Recognizer::Position Recognizer::position_of(Level level) {
  if (level.items.empty()) return kNone;
  sort_distinct(level.items);
  work_ += kWorkOfPosition + 2 * std::ssize(level.items);
  const auto [place, is_new] = positions_.try_emplace(std::move(level), entries_.size());
  if (is_new) {
    entries_.push_back({&place->first});
    bytes_held_ += 2 * sizeof(Level) + place->first.items.capacity() * sizeof(Item);
  }
  return place->second;
}

Recognizer::Position Recognizer::copy_from(const Recognizer& other, Position position) {
  if (position == kNone) return kNone;
  Level level = *other.entries_[position].level;
  level.outer = copy_from(other, level.outer);
  return position_of(std::move(level));
}

Recognizer::Position Recognizer::keep_only(Position position) {
  const Recognizer old = std::exchange(*this, Recognizer(*grammar_));
  return copy_from(old, position);
}

Recognizer::Position Recognizer::find_next(Position from, uint8_t byte) {
  const Level& level = *entries_[from].level;
  work_ += kWorkOfStep;
  Interval alike{byte, byte};
  Position to = kNone;
  if (level.phase == Phase::frame) {
    const Position value = level.outer == kNone ? kNone : next(level.outer, byte);
    Interval same_in_frame{0, kByteValues - 1};
    const StateId state = grammar_->automata.next(level.items.front().state, byte, same_in_frame);
    to = state == kNone ? value : enter_frame(state, value);
    if (level.outer == kNone) alike = same_in_frame;
  } else if (level.phase == Phase::scalar) {
    Interval same_in_scalar{0, kByteValues - 1};
    to = continue_scalar(level, byte, same_in_scalar);
    // Only the byte after a number shows that it has ended, and no such byte could go on with one.
    const Position outer = to == kNone ? end_scalar(level) : kNone;
    if (outer != kNone) to = next(outer, byte);
    if (outer == kNone) alike = same_in_scalar;
  } else {
    to = level.phase == Phase::root ? begin_value(level, byte) : continue_container(level, byte);
  }
  if (entries_[from].row == 0) {
    entries_[from].row = static_cast<int32_t>(successors_.size());
    successors_.emplace_back().fill(kUnknown);
    bytes_held_ += 2 * sizeof(successors_.back());
    work_ += kWorkOfPosition;
  }
  auto& row = successors_[entries_[from].row];
  std::fill(row.begin() + alike.first, row.begin() + alike.last + 1, to);
  return to;
}

Recognizer::Position Recognizer::enter_frame(StateId state, Position value) {
  const auto edges = grammar_->automata.edges_of(state);
  if (value == kNone && !edges.empty() && edges.back().symbols.first >= kByteValues) {
    value = position_of({.phase = Phase::root, .items = {{edges.back().symbols.first - kByteValues, edges.back().to}}});
  }
  return position_of({.outer = value, .phase = Phase::frame, .items = {{.state = state}}});
}

std::optional<Recognizer::Item> Recognizer::continue_item(Item item, const std::optional<NumberPrefix>& number,
                                                          uint8_t byte, Interval& alike) const {
  const Rule& rule = grammar_->rules[item.rule];
  if (rule.kind == Kind::number) {
    for (const char special : std::string_view("-.0123456789")) set_apart(special, byte, alike);
    return number && number->can_reach(rule.range) ? std::optional(item) : std::nullopt;
  }
  if (rule.kind == Kind::string) {
    set_apart('"', byte, alike);
    if (item.state == kClosed || (item.state == kUnopened && byte != '"')) return std::nullopt;
    if (item.state == kUnopened) return Item{item.rule, rule.start};
    if (item.state == rule.start && byte == '"') {
      return item.count >= rule.length.first ? std::optional(Item{item.rule, kClosed}) : std::nullopt;
    }
    if (item.count == rule.length.last) return std::nullopt;
  }
  item.state = grammar_->automata.next(item.state, byte, alike);
  if (item.state == kNone) return std::nullopt;
  if (rule.kind == Kind::string && grammar_->automata.states[item.state].accepts) {
    return Item{item.rule, rule.start, counted(item.count, rule.length)};
  }
  return item;
}

Recognizer::Position Recognizer::continue_scalar(const Level& level, uint8_t byte, Interval& alike) {
  const std::optional<NumberPrefix> number = level.number.followed_by(byte);
  Level next{.outer = level.outer, .phase = Phase::scalar, .depth = level.depth};
  for (const Item& item : level.items) {
    const bool is_number = grammar_->rules[item.rule].kind == Kind::number;
    work_ += is_number ? kWorkOfNumber : 1;
    if (const std::optional<Item> moved = continue_item(item, number, byte, alike)) {
      next.items.push_back(*moved);
      if (is_number) next.number = *number;
    }
  }
  return position_of(std::move(next));
}

Recognizer::Position Recognizer::end_scalar(const Level& level) {
  std::vector<RuleId> met;
  for (const Item& item : level.items) {
    const Rule& rule = grammar_->rules[item.rule];
    const bool is_whole = rule.kind == Kind::number   ? level.number.is_in(rule.range)
                          : rule.kind == Kind::string ? item.state == kClosed
                                                      : grammar_->automata.states[item.state].accepts;
    if (is_whole) met.push_back(item.rule);
  }
  return resume(level.outer, met);
}

const Member& Recognizer::member_of(const Item& item) const {
  const Run members = grammar_->rules[item.rule].members;
  return grammar_->members[members.first + std::min(item.count, members.count - 1)];
}

const Choice& Recognizer::choice_of(const Level& level, const Item& item) const {
  return grammar_->choices[level.phase == Phase::root ? item.rule : member_of(item).value];
}

void Recognizer::for_next_members(const Level& level, const Item& item, const auto& visit) {
  const auto members = grammar_->rules[item.rule].members.of(grammar_->members);
  for (int32_t index = item.count; index < std::ssize(members); ++index, ++work_) {
    if (level.depth + grammar_->choices[members[index].value].nesting <= kMaxNesting) visit(index);
    if (members[index].is_required) return;
  }
}

bool Recognizer::can_grow(const Level& level, const Item& item) {
  const Rule& rule = grammar_->rules[item.rule];
  if (rule.kind == Kind::array) {
    return item.count < rule.length.last && level.depth + choice_of(level, item).nesting <= kMaxNesting;
  }
  bool has_next = false;
  for_next_members(level, item, [&](int32_t) { has_next = true; });
  return has_next;
}

bool Recognizer::can_close(const Item& item) {
  const Rule& rule = grammar_->rules[item.rule];
  if (rule.kind == Kind::array) return item.count >= rule.length.first;
  const auto left = rule.members.of(grammar_->members).subspan(item.count);
  work_ += std::ssize(left) / kWorkOfStep;
  return std::ranges::none_of(left, &Member::is_required);
}

Recognizer::Position Recognizer::continue_container(const Level& level, uint8_t byte) {
  const Phase phase = level.phase;
  const bool is_array = grammar_->rules[level.items.front().rule].kind == Kind::array;
  const bool follows_value = phase == Phase::after_item || phase == Phase::after_value;
  if (is_one_of(byte, " \t\n")) return skip_whitespace(level, byte);
  if (is_one_of(byte, is_array ? "]" : "}") &&
      (follows_value || phase == Phase::first_item || phase == Phase::first_key)) {
    std::vector<RuleId> met;
    for (const Item& item : level.items) {
      if (can_close(item)) met.push_back(item.rule);
    }
    return resume(level.outer, met);
  }
  if (!follows_value && phase != Phase::colon) return begin_value(level, byte);
  if (!is_one_of(byte, follows_value ? "," : ":") || level.whitespace != 0) return kNone;
  Level next = level;
  next.phase = !follows_value ? Phase::value : is_array ? Phase::next_item : Phase::next_key;
  if (follows_value) std::erase_if(next.items, [&](const Item& item) { return !can_grow(level, item); });
  return position_of(std::move(next));
}

Recognizer::Position Recognizer::skip_whitespace(const Level& level, uint8_t byte) {
  const bool starts = level.whitespace == 0;
  if (level.phase == Phase::colon || level.whitespace == kLongestGap || is_one_of(byte, starts ? "\t" : "\n"))
    return kNone;
  if (level.phase == Phase::value && byte != ' ') return kNone;
  Level next = level;
  next.whitespace = starts && byte == ' ' ? kLongestGap : static_cast<int8_t>(level.whitespace + 1);
  // No comma follows whitespace.
  if (level.phase == Phase::after_item || level.phase == Phase::after_value) {
    std::erase_if(next.items, [&](const Item& item) { return !can_close(item); });
  }
  return position_of(std::move(next));
}

Recognizer::Position Recognizer::begin_value(const Level& level, uint8_t byte) {
  const bool is_key = level.phase == Phase::first_key || level.phase == Phase::next_key;
  if (!is_one_of(byte, is_key ? "\"" : "\"[{-0123456789tfn")) return kNone;
  Level outer = level;
  outer.whitespace = 0;
  if (level.phase == Phase::first_item) {
    std::erase_if(outer.items, [&](const Item& item) { return !can_grow(level, item); });
    outer.phase = Phase::next_item;
  }

  const bool nests = byte == '[' || byte == '{';
  Level inner{.phase = !nests        ? Phase::scalar
                       : byte == '[' ? Phase::first_item
                                     : Phase::first_key,
              .depth = static_cast<int8_t>(level.depth + (nests ? 1 : 0))};
  const auto offer = [&](RuleId id) {
    const Rule& rule = grammar_->rules[id];
    const bool suits = rule.kind == Kind::array ? byte == '[' : rule.kind == Kind::object ? byte == '{' : !nests;
    if (suits && level.depth + rule.nesting <= kMaxNesting) {
      inner.items.push_back({id, rule.kind == Kind::string ? kUnopened : rule.start});
    }
  };
  std::vector<const Choice*> choices;
  for (const Item& item : outer.items) {
    if (is_key) {
      for_next_members(outer, item, [&](int32_t index) { offer(member_of({item.rule, kNone, index}).key); });
    } else {
      choices.push_back(&choice_of(outer, item));
    }
  }
  sort_distinct(choices);
  for (const Choice* choice : choices) {
    std::ranges::for_each(choice->options.of(grammar_->options), offer);
    work_ += choice->options.count;
  }
  if (inner.items.empty()) return kNone;
  sort_distinct(inner.items);
  inner.outer = position_of(std::move(outer));
  Interval alike;
  return nests ? position_of(std::move(inner)) : continue_scalar(inner, byte, alike);
}

Recognizer::Position Recognizer::resume(Position outer, const std::vector<RuleId>& met) {
  if (met.empty()) return kNone;
  const Level& level = *entries_[outer].level;
  if (level.phase == Phase::root) return enter_frame(level.items.front().state, kNone);
  const auto is_met = [&](RuleId rule) { return ++work_, std::ranges::binary_search(met, rule); };
  const bool is_key = level.phase == Phase::first_key || level.phase == Phase::next_key;
  const bool is_array = level.phase == Phase::next_item;
  Level next{.outer = level.outer,
             .phase = is_key     ? Phase::colon
                      : is_array ? Phase::after_item
                                 : Phase::after_value,
             .depth = level.depth};
  for (const Item& item : level.items) {
    const Rule& rule = grammar_->rules[item.rule];
    if (is_key) {
      for_next_members(level, item, [&](int32_t index) {
        if (const Item reached{item.rule, kNone, index}; is_met(member_of(reached).key)) next.items.push_back(reached);
      });
    } else if (std::ranges::any_of(choice_of(level, item).options.of(grammar_->options), is_met)) {
      const int32_t count = is_array ? counted(item.count, rule.length, rule.members.count)
                                     : item.count + (member_of(item).repeats ? 0 : 1);
      next.items.push_back({item.rule, kNone, count});
    }
  }
  return position_of(std::move(next));
}

bool Recognizer::can_end(Position position) {
  if (position == kNone) return false;
  const Level& level = *entries_[position].level;
  if (level.phase == Phase::scalar) return level.depth == 0 && can_end(end_scalar(level));
  return level.phase == Phase::frame &&
         (grammar_->automata.states[level.items.front().state].accepts || can_end(level.outer));
}

bool Recognizer::frame_takes(Position position, std::string_view bytes) const {
  const Level& level = *entries_[position].level;
  StateId state = level.phase == Phase::frame ? level.items.front().state : kNone;
  for (const unsigned char byte : bytes) {
    if (state != kNone) state = grammar_->automata.next(state, byte);
  }
  return state != kNone;
}

std::optional<int32_t> Recognizer::room_in_string(Position position, int32_t enough) const {
  const Level& level = *entries_[position].level;
  if (level.phase != Phase::scalar) return std::nullopt;
  int32_t room = 0;
  bool has_others = false;
  for (const Item& item : level.items) {
    const Rule& rule = grammar_->rules[item.rule];
    const bool is_free = rule.kind == Kind::string && item.state == rule.start;
    if (is_free) room = std::max(room, std::min(rule.length.last - item.count, enough));
    has_others |= !is_free;
  }
  return has_others && room < enough ? std::nullopt : std::optional(room);
}

}  // namespace tilewright::grammar
