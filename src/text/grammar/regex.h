#pragma once

#include <string_view>

#include "text/grammar/automata.h"

namespace tilewright::grammar {

// The texts in which `pattern` finds a match, as they are spelled between a JSON string's quotes. Returns their end.
//
// Validators read a pattern as ECMAScript, Python or Rust does. Where those differ, as in whether \w takes "é", this
// keeps only what all of them match. Throws `unsupported` for what an automaton can't do, such as a lookahead, and
// `invalid_input` for bad syntax.
Nfa::Node add_pattern(Nfa& nfa, Nfa::Node from, std::string_view pattern);

}  // namespace tilewright::grammar
