#include "text/grammar/automata.h"

#include <algorithm>
#include <map>
#include <utility>

namespace tilewright::grammar {
namespace {

// In steps of a Budget, which thereby bounds the memory too.
constexpr size_t kCostOfNode = 32, kCostOfLink = 8, kCostOfLookup = 8;

std::vector<bool> lead_to_acceptance(const Automata& automata) {
  std::vector<std::vector<StateId>> sources(automata.states.size());
  std::vector<StateId> unvisited;
  for (StateId state = 0; state < std::ssize(automata.states); ++state) {
    for (const Automata::Edge& edge : automata.edges_of(state)) sources[edge.to].push_back(state);
    if (automata.states[state].accepts) unvisited.push_back(state);
  }
  std::vector<bool> is_live(automata.states.size());
  while (!unvisited.empty()) {
    const StateId state = unvisited.back();
    unvisited.pop_back();
    if (is_live[state]) continue;
    is_live[state] = true;
    unvisited.insert(unvisited.end(), sources[state].begin(), sources[state].end());
  }
  return is_live;
}

// A model must never be led to where it can't finish, so the states that lead nowhere are left out.
StateId append_live_states(const Automata& from, Automata& to) {
  const std::vector<bool> is_live = lead_to_acceptance(from);
  std::vector<StateId> ids;
  ids.reserve(is_live.size());
  auto next_id = static_cast<StateId>(to.states.size());
  for (const bool lives : is_live) ids.push_back(lives ? next_id++ : kNone);
  for (StateId state = 0; state < std::ssize(ids); ++state) {
    if (!is_live[state]) continue;
    const auto first = static_cast<int32_t>(to.edges.size());
    for (const Automata::Edge& edge : from.edges_of(state)) {
      if (is_live[edge.to]) to.edges.push_back({edge.symbols, ids[edge.to]});
    }
    to.states.push_back({{first, static_cast<int32_t>(to.edges.size()) - first}, from.states[state].accepts});
  }
  return ids.front();
}

}  // namespace

StateId Automata::next(StateId state, int32_t symbol) const {
  Interval alike;
  return next(state, symbol, alike);
}

StateId Automata::next(StateId state, int32_t symbol, Interval& alike) const {
  for (const auto& [symbols, to] : edges_of(state)) {
    if (symbols.holds(symbol)) {
      alike = {std::max(alike.first, symbols.first), std::min(alike.last, symbols.last)};
      return to;
    }
    if (symbols.first > symbol) {
      alike.last = std::min(alike.last, symbols.first - 1);
      break;
    }
    alike.first = std::max(alike.first, symbols.last + 1);
  }
  return kNone;
}

Nfa::Node Nfa::add(Mark mark) {
  budget_.spend(kCostOfNode);
  nodes_.push_back({mark});
  return static_cast<Node>(nodes_.size() - 1);
}

void Nfa::link(Node from, Node to) {
  budget_.spend(kCostOfLink);
  nodes_[from].free.push_back(to);
}

void Nfa::link(Node from, Interval symbols, Node to) {
  budget_.spend(kCostOfLink);
  nodes_[from].edges.push_back({symbols, to});
}

Nfa::Node Nfa::after(Node from, Interval symbols) {
  const Node to = add();
  link(from, symbols, to);
  return to;
}

Nfa::Node Nfa::after(Node from, std::string_view bytes) {
  for (const unsigned char byte : bytes) from = after(from, Interval{byte, byte});
  return from;
}

class Nfa::Subsets {
 public:
  Subsets(const Nfa& nfa, Interval length, int64_t states_before)
      : nfa_(nfa), length_(length), states_before_(states_before), visits_(nfa.nodes_.size()) {}

  Automata build() {
    state_of({kStart}, 0);
    while (automata_.states.size() < subsets_.size()) add_state(*subsets_[automata_.states.size()]);
    return std::move(automata_);
  }

 private:
  struct Subset {
    auto operator<=>(const Subset&) const = default;

    int32_t characters;
    std::vector<Node> nodes;  // but for those that only link to others
  };

  StateId state_of(std::vector<Node> unvisited, int32_t characters) {
    Subset subset{characters, {}};
    for (++visit_; !unvisited.empty();) {
      const Node node = unvisited.back();
      unvisited.pop_back();
      nfa_.budget_.spend(2);
      if (std::exchange(visits_[node], visit_) == visit_) continue;
      const Links& links = nfa_.nodes_[node];
      if (links.mark == Mark::ends_character) subset.characters = characters + 1;
      if (!links.edges.empty() || links.mark == Mark::accepts || links.mark == Mark::rejects)
        subset.nodes.push_back(node);
      unvisited.insert(unvisited.end(), links.free.begin(), links.free.end());
    }
    if (subset.characters > length_.last) return kNone;
    if (length_.last == kUnlimited) subset.characters = std::min(subset.characters, length_.first);
    std::ranges::sort(subset.nodes);
    nfa_.budget_.spend(kCostOfLookup);
    const auto [place, is_new] = ids_.try_emplace(std::move(subset), subsets_.size());
    if (is_new) subsets_.push_back(&place->first);
    if (states_before_ + std::ssize(subsets_) > kMaxStates) {
      fail(ErrorKind::unsupported, "its automata are past the limit of {} states", kMaxStates);
    }
    return place->second;
  }

  void add_state(const Subset& subset) {
    std::vector<Automata::Edge> edges;
    for (const Node node : subset.nodes) {
      edges.insert(edges.end(), nfa_.nodes_[node].edges.begin(), nfa_.nodes_[node].edges.end());
    }
    std::vector<int32_t> cuts;
    for (const Automata::Edge& edge : edges) cuts.insert(cuts.end(), {edge.symbols.first, edge.symbols.last + 1});
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    nfa_.budget_.spend(kCostOfNode + edges.size() * (2 + cuts.size() / 4));

    const auto first_edge = static_cast<int32_t>(automata_.edges.size());
    for (size_t cut = 1; cut < cuts.size(); ++cut) {
      const Interval symbols{cuts[cut - 1], cuts[cut] - 1};
      std::vector<Node> targets;
      for (const Automata::Edge& edge : edges) {
        if (edge.symbols.holds(symbols.first)) targets.push_back(edge.to);
      }
      const StateId to = targets.empty() ? kNone : state_of(std::move(targets), subset.characters);
      if (to != kNone) automata_.edges.push_back({symbols, to});
    }
    const auto has = [&](Mark mark) {
      return std::ranges::any_of(subset.nodes, [&](Node node) { return nfa_.nodes_[node].mark == mark; });
    };
    automata_.states.push_back({{first_edge, static_cast<int32_t>(automata_.edges.size()) - first_edge},
                                has(Mark::accepts) && !has(Mark::rejects) && length_.holds(subset.characters)});
  }

  const Nfa& nfa_;
  Interval length_;
  int64_t states_before_;
  std::vector<int64_t> visits_;  // for each node, the last that reached it
  int64_t visit_ = 0;
  std::map<Subset, StateId> ids_;
  std::vector<const Subset*> subsets_;
  Automata automata_;
};

StateId Nfa::add_to(Automata& automata, Interval length) const {
  return append_live_states(Subsets(*this, length, std::ssize(automata.states)).build(), automata);
}

}  // namespace tilewright::grammar
