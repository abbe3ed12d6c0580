#pragma once

#include <initializer_list>
#include <vector>

#include "text/grammar/automata.h"

// Sets of code points, and how a JSON string spells them.
namespace tilewright::grammar {

constexpr int32_t kLastCodePoint = 0x10ffff;

class CharacterSet {
 public:
  CharacterSet() = default;
  CharacterSet(std::initializer_list<Interval> intervals);
  static CharacterSet all() { return {{0, kLastCodePoint}}; }

  void add(const CharacterSet& other);
  CharacterSet complement() const;
  // In order and apart.
  const std::vector<Interval>& intervals() const { return intervals_; }

 private:
  void normalize();

  std::vector<Interval> intervals_;
};

// One of `characters`, in its one usual spelling: as UTF-8, or escaped where JSON demands it. Returns a node that ends
// a character.
Nfa::Node add_character(Nfa& nfa, Nfa::Node from, const CharacterSet& characters);

// Any character, in any spelling but half a surrogate pair.
Nfa::Node add_any_spelling(Nfa& nfa, Nfa::Node from);

}  // namespace tilewright::grammar
