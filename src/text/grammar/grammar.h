#pragma once

#include <cstdint>
#include <vector>

#include "text/grammar/automata.h"
#include "text/grammar/numbers.h"
#include "text/tokenizer.h"

namespace tilewright::grammar {

using RuleId = int32_t;
using ChoiceId = int32_t;

// One form of a JSON value.
struct Rule {
  enum class Kind {
    text,    // a scalar that an automaton spells, with any quotes
    string,  // of any characters, each of which an automaton spells
    number,
    array,
    object
  };

  Kind kind;
  StateId start = kNone;  // of that automaton
  Interval length;        // of a string or an array
  NumberRange range;
  Run members;
  // The fewest arrays and objects inside each other that such a value has. It is past kMaxNesting if there is none.
  int32_t nesting = 0;
};

// An item of an array, or a property of an object. They come in order, and the last may repeat.
struct Member {
  ChoiceId value;
  RuleId key = kNone;
  bool is_required = false, repeats = false;
};

// The forms that a value may take in one place.
struct Choice {
  Run options;
  int32_t nesting = 0;  // the least of theirs
};

// The answers that a request allows. It is immutable, and all in plain lists, so that it can go to another rank.
struct Grammar {
  Automata automata;
  std::vector<Rule> rules;
  std::vector<Member> members;
  std::vector<Choice> choices;
  std::vector<RuleId> options;
  // The special tokens that the frame may use, as their spelling. No other is allowed, but for EOS.
  std::vector<TokenId> marker_tokens;
  // An automaton for the whole answer: reasoning, markers and the places of JSON values. The symbol kByteValues + i
  // stands for a value of choice i.
  StateId frame = kNone;
};

}  // namespace tilewright::grammar
