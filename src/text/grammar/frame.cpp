#include "text/grammar/frame.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "text/literal_reader.h"

namespace tilewright::grammar {
namespace {

using Markers = std::vector<std::string_view>;

bool is_start_of_any(const Markers& markers, std::string_view text) {
  return std::ranges::any_of(markers, [&](std::string_view marker) { return marker.starts_with(text); });
}

// Any bytes, up to the first place where one of some markers ends.
class FreeText {
 public:
  struct Rules {
    Markers ends;
    Markers bad_starts;  // even after whitespace
    bool may_stop = false;
  };

  FreeText(Nfa& nfa, Rules rules) : nfa_(nfa), rules_(std::move(rules)), end_(nfa.add()) {
    for (const Markers* markers : {&rules_.ends, &rules_.bad_starts}) {
      for (const std::string_view marker : *markers) telling_bytes_ += marker;
    }
  }

  // Returns the node after the marker.
  Nfa::Node add_after(Nfa::Node from) {
    nfa_.link(from, node_of({"", rules_.bad_starts.empty() ? std::nullopt : std::optional<std::string>("")}));
    return end_;
  }

 private:
  struct Place {
    auto operator<=>(const Place&) const = default;

    std::string tail;                 // the longest end of the text that begins a marker
    std::optional<std::string> head;  // all the text, while it could become a bad start
  };

  Nfa::Node node_of(const Place& place) {
    if (const auto found = nodes_.find(place); found != nodes_.end()) return found->second;
    const Nfa::Node node = nodes_[place] = nfa_.add(rules_.may_stop ? Nfa::Mark::accepts : Nfa::Mark::none);
    const auto is_telling = [&](int byte) { return telling_bytes_.find(static_cast<char>(byte)) != std::string::npos; };
    for (int first = 0, last = 0; first < kByteValues; first = ++last) {
      while (!is_telling(first) && last + 1 < kByteValues && !is_telling(last + 1)) ++last;
      if (const Nfa::Node to = follow(place, static_cast<char>(first)); to != kNone) nfa_.link(node, {first, last}, to);
    }
    return node;
  }

  Nfa::Node follow(Place place, char byte) {
    if (place.head && (!place.head->empty() || text::kWhitespace.find(byte) == std::string_view::npos)) {
      *place.head += byte;
      if (std::ranges::count(rules_.bad_starts, *place.head) != 0) return kNone;
      if (!is_start_of_any(rules_.bad_starts, *place.head)) place.head.reset();
    }
    place.tail += byte;
    if (std::ranges::any_of(rules_.ends, [&](std::string_view end) { return place.tail.ends_with(end); })) return end_;
    while (!place.tail.empty() && !is_start_of_any(rules_.ends, place.tail)) place.tail.erase(0, 1);
    return node_of(place);
  }

  Nfa& nfa_;
  Rules rules_;
  Nfa::Node end_;
  std::string telling_bytes_{text::kWhitespace};  // all others are alike
  std::map<Place, Nfa::Node> nodes_;
};

// At most two of the markers, in any order.
Nfa::Node after_a_few(Nfa& nfa, Nfa::Node from, const Markers& markers) {
  for (int count = 0; count < 2; ++count) {
    const Nfa::Node to = nfa.add();
    nfa.link(from, to);
    for (const std::string_view marker : markers) nfa.link(nfa.after(from, marker), to);
    from = to;
  }
  return from;
}

Nfa::Node after_gap(Nfa& nfa, Nfa::Node from) { return after_a_few(nfa, from, {" ", "\n"}); }

Nfa::Node after_value(Nfa& nfa, Nfa::Node from, ChoiceId choice) {
  return nfa.after(from, Interval{kByteValues + choice, kByteValues + choice});
}

// Returns where the rest of the answer begins.
Nfa::Node add_reasoning(Nfa& nfa, const Frame& frame) {
  if (frame.reasoning == nullptr) return Nfa::kStart;
  const Nfa::Node rest = nfa.add();
  if (!frame.starts_in_reasoning) nfa.link(Nfa::kStart, rest);
  const Nfa::Node opened = nfa.after(Nfa::kStart, frame.starts_in_reasoning ? "" : frame.reasoning->open);
  nfa.link(after_gap(nfa, FreeText(nfa, {.ends = {frame.reasoning->close}}).add_after(opened)), rest);
  return rest;
}

// Returns the node after a block's opening.
Nfa::Node add_blocks(Nfa& nfa, const Frame& frame, const Markers& opens) {
  const std::string_view close = frame.call_format->close;
  const Nfa::Node opened = nfa.add(), called = after_value(nfa, after_gap(nfa, opened), frame.calls);
  const Nfa::Node closed = close.empty() ? called : nfa.after(after_gap(nfa, called), close);
  nfa.accept(closed);
  if (close.empty() || !frame.allows_many_blocks) return opened;
  const Nfa::Node next = after_gap(nfa, closed);
  for (const std::string_view open : opens) nfa.link(nfa.after(next, open), opened);
  return opened;
}

Markers nonempty(const auto& markers) {
  Markers kept(markers.begin(), markers.end());
  std::erase(kept, "");
  return kept;
}

}  // namespace

void add_frame(Nfa& nfa, const Frame& frame) {
  const Nfa::Node start = add_reasoning(nfa, frame);
  const Nfa::Node framed =
      frame.reasoning == nullptr ? start : after_a_few(nfa, start, nonempty(frame.reasoning->framing));
  if (frame.value != kNone) nfa.accept(after_value(nfa, framed, frame.value));
  if (frame.call_format == nullptr) return;

  const Markers opens = nonempty(frame.call_format->opens);
  FreeText::Rules text{.may_stop = true};
  if (frame.reasoning != nullptr) text.bad_starts.push_back(frame.reasoning->open);
  if (frame.call_format->is_unmarked) {
    // Its opening is the first byte of the value.
    text.bad_starts.push_back(opens.front());
    if (frame.allows_text) FreeText(nfa, text).add_after(start);
    return;
  }
  text.ends = opens;
  const Nfa::Node opened = add_blocks(nfa, frame, opens);
  if (frame.allows_text) return nfa.link(FreeText(nfa, text).add_after(start), opened);
  for (const std::string_view open : opens) nfa.link(nfa.after(framed, open), opened);
}

}  // namespace tilewright::grammar
