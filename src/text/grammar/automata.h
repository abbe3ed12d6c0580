#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "text/grammar/limits.h"

namespace tilewright::grammar {

constexpr int32_t kNone = -1;
constexpr int32_t kUnlimited = std::numeric_limits<int32_t>::max();
constexpr int kByteValues = 256;

using StateId = int32_t;

// Both ends are included.
struct Interval {
  bool holds(int32_t value) const { return first <= value && value <= last; }

  int32_t first = 0, last = kUnlimited;
};

// Adjacent elements of a list.
struct Run {
  template <class T>
  std::span<const T> of(const std::vector<T>& list) const {
    return std::span(list).subspan(first, count);
  }

  int32_t first = 0, count = 0;
};

// Any number of deterministic finite automata, each known by its first state. Their symbols are the bytes, and
// whatever numbers their user puts above those. Every state leads to one that accepts.
struct Automata {
  struct Edge {
    Interval symbols;
    StateId to;
  };
  struct State {
    Run edges;  // in the order of their symbols
    bool accepts;
  };

  std::span<const Edge> edges_of(StateId state) const { return states[state].edges.of(edges); }
  // Or kNone. The second narrows `alike`, which holds `symbol`, to symbols that have the same result.
  StateId next(StateId state, int32_t symbol) const;
  StateId next(StateId state, int32_t symbol, Interval& alike) const;

  std::vector<State> states;
  std::vector<Edge> edges;
};

// A nondeterministic automaton, while it is built. It starts at node 0.
class Nfa {
 public:
  using Node = int32_t;
  static constexpr Node kStart = 0;
  // A text that reaches a node that rejects is not accepted, whatever else it reaches.
  enum class Mark { none, accepts, rejects, ends_character };

  explicit Nfa(Budget& budget) : budget_(budget) { add(); }

  Node add(Mark mark = Mark::none);
  // With no symbol.
  void link(Node from, Node to);
  void link(Node from, Interval symbols, Node to);
  // These two return a new node at the end of what they add.
  Node after(Node from, Interval symbols);
  Node after(Node from, std::string_view bytes);
  void accept(Node node) { link(node, add(Mark::accepts)); }

  // By subset construction. It keeps the texts whose number of characters is in `length`, and returns kNone if there
  // are none.
  StateId add_to(Automata& automata, Interval length = {}) const;

 private:
  struct Links {
    Mark mark;
    std::vector<Node> free;
    std::vector<Automata::Edge> edges;
  };
  class Subsets;

  Budget& budget_;
  std::vector<Links> nodes_;
};

}  // namespace tilewright::grammar
