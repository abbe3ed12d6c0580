#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "text/grammar/grammar.h"

namespace tilewright::grammar {

// Reads an answer a byte at a time, and refuses the first byte after which it could not be finished.
//
// JSON's brackets show its nesting whatever the schema is. So all the rules that still fit have the same depth, and one
// stack of levels serves them all, with a set of items at each. A position is a level, which names the one around it.
// Positions are numbered as they are met and remember their successors, so that a step soon costs one look-up: this is
// a lazily built DFA.
class Recognizer {
 public:
  using Position = int32_t;
  static constexpr Position kStart = 0;

  // `grammar` must outlive it.
  explicit Recognizer(const Grammar& grammar);

  // Or kNone.
  Position next(Position from, uint8_t byte) {
    const Position known = successors_[entries_[from].row][byte];
    return known != kUnknown ? known : find_next(from, byte);
  }
  bool can_end(Position position);
  // Whether the frame takes `bytes` from here, with no part of them in a value.
  bool frame_takes(Position position, std::string_view bytes) const;
  // If it lies between the characters of a string that has no pattern, and nothing else could take more: how many any
  // may follow, up to `enough`.
  std::optional<int32_t> room_in_string(Position position, int32_t enough) const;

  // Counts up, by about one for each item that is followed.
  int64_t work() const { return work_; }
  size_t bytes_held() const { return bytes_held_; }
  // Forgets all other positions, and returns the new number of this one.
  Position keep_only(Position position);

 private:
  static constexpr Position kUnknown = -2;

  // What a level expects.
  enum class Phase : uint8_t {
    frame,  // `outer` is a value that may be under way too, where a marker begins as JSON does
    root,   // a value within the frame
    scalar,
    first_item,
    next_item,
    after_item,
    first_key,
    next_key,
    colon,
    value,
    after_value
  };

  struct Item {
    auto operator<=>(const Item&) const = default;

    RuleId rule = kNone;    // for a root, a choice
    StateId state = kNone;  // of a scalar's automaton or of the frame; for a root, where the frame goes on
    int32_t count = 0;      // a string's characters, an array's items, or the member that an object has reached
  };

  struct Level {
    auto operator<=>(const Level&) const = default;

    Position outer = kNone;
    Phase phase = Phase::frame;
    int8_t depth = 0;       // the arrays and objects that are open
    int8_t whitespace = 0;  // bytes of it since the last token of JSON
    NumberPrefix number;
    std::vector<Item> items;
  };

  struct Entry {
    const Level* level;
    int32_t row = 0;  // of `successors_`, whose first is all unknown
  };

  Position find_next(Position from, uint8_t byte);
  // kNone for a level with no items.
  Position position_of(Level level);
  Position copy_from(const Recognizer& other, Position position);

  Position enter_frame(StateId state, Position value);
  // Narrows `alike` to the bytes that do the same.
  Position continue_scalar(const Level& level, uint8_t byte, Interval& alike);
  std::optional<Item> continue_item(Item item, const std::optional<NumberPrefix>& number, uint8_t byte,
                                    Interval& alike) const;
  Position end_scalar(const Level& level);
  Position continue_container(const Level& level, uint8_t byte);
  Position skip_whitespace(const Level& level, uint8_t byte);
  Position begin_value(const Level& level, uint8_t byte);
  // The level around a value that has ended, and has met these rules. They are in order.
  Position resume(Position outer, const std::vector<RuleId>& met);

  const Member& member_of(const Item& item) const;
  // The choice that an item's next value is from.
  const Choice& choice_of(const Level& level, const Item& item) const;
  // Calls `visit(index)` for the members whose key may come next.
  void for_next_members(const Level& level, const Item& item, const auto& visit);
  bool can_grow(const Level& level, const Item& item);
  bool can_close(const Item& item);

  const Grammar* grammar_;
  std::map<Level, Position> positions_;
  std::vector<Entry> entries_;
  std::vector<std::array<Position, kByteValues>> successors_;
  int64_t work_ = 0;
  size_t bytes_held_ = 0;
};

}  // namespace tilewright::grammar
