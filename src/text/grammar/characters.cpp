#include "text/grammar/characters.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "text/unicode.h"

namespace tilewright::grammar {
namespace {

constexpr int kContinuationBits = 6;
constexpr Interval kContinuationBytes{0x80, 0xbf};

// Those that stand for themselves, cut where UTF-8 changes its length, and without the surrogates.
constexpr auto kUnescaped = std::to_array<Interval>({{' ', '"' - 1},
                                                     {'"' + 1, '\\' - 1},
                                                     {'\\' + 1, 0x7f},
                                                     {0x80, 0x7ff},
                                                     {0x800, 0xd7ff},
                                                     {0xe000, 0xffff},
                                                     {0x10000, kLastCodePoint}});
constexpr std::string_view kShortEscapes = "\"\\\b\f\n\r\t", kLettersOfShortEscapes = "\"\\bfnrt";

Interval only(unsigned char byte) { return {byte, byte}; }

// Adds paths from one node to another. They share their ends, which keeps the automaton small.
class Speller {
 public:
  Speller(Nfa& nfa, Nfa::Node from) : nfa_(nfa), from_(from), tails_{nfa.add(Nfa::Mark::ends_character)} {}

  Nfa::Node end() const { return tails_.front(); }

  // All of `codes` have one length. It is cut until each of its bytes is an interval, whatever the others are.
  void add_utf8(Interval codes) {
    const std::string first = text::to_utf8(codes.first), last = text::to_utf8(codes.last);
    for (size_t bytes = 1; bytes < first.size(); ++bytes) {
      const int32_t low_bits = (1 << kContinuationBits * bytes) - 1;
      if ((codes.first & ~low_bits) == (codes.last & ~low_bits)) break;
      if ((codes.first & low_bits) == 0 && (codes.last & low_bits) == low_bits) continue;
      const int32_t cut = (codes.first & low_bits) != 0 ? (codes.first | low_bits) + 1 : codes.last & ~low_bits;
      add_utf8({codes.first, cut - 1});
      return add_utf8({cut, codes.last});
    }
    const auto byte = [&](size_t at) { return Interval{only(first[at]).first, only(last[at]).first}; };
    size_t own = first.size();
    while (own > 1 && byte(own - 1).first == kContinuationBytes.first &&
           byte(own - 1).last == kContinuationBytes.last) {
      --own;
    }
    Nfa::Node node = from_;
    for (size_t at = 0; at + 1 < own; ++at) node = nfa_.after(node, byte(at));
    nfa_.link(node, byte(own - 1), tail(first.size() - own));
  }

  void add_escape(char character) {
    const size_t short_form = kShortEscapes.find(character);
    if (short_form != std::string_view::npos) {
      return nfa_.link(after_prefix(0, "\\"), only(kLettersOfShortEscapes[short_form]), end());
    }
    const std::string spelling = fmt::format("\\u{:04x}", int{character});
    nfa_.link(after_prefix(1 + character / 16, spelling.substr(0, 5)), only(spelling.back()), end());
  }

 private:
  // The node that is so many continuation bytes before the end.
  Nfa::Node tail(size_t bytes) {
    while (tails_.size() <= bytes) {
      const Nfa::Node node = nfa_.add();
      nfa_.link(node, kContinuationBytes, tails_.back());
      tails_.push_back(node);
    }
    return tails_[bytes];
  }

  Nfa::Node after_prefix(size_t index, std::string_view prefix) {
    if (prefixes_[index] == kNone) prefixes_[index] = nfa_.after(from_, prefix);
    return prefixes_[index];
  }

  Nfa& nfa_;
  Nfa::Node from_;
  std::vector<Nfa::Node> tails_;
  std::array<Nfa::Node, 3> prefixes_{kNone, kNone, kNone};  // a backslash, and with u000 or u001
};

// Each place is one of a string's bytes.
Nfa::Node after_each(Nfa& nfa, Nfa::Node from, std::initializer_list<std::string_view> places) {
  for (const std::string_view bytes : places) {
    const Nfa::Node to = nfa.add();
    for (const char byte : bytes) nfa.link(from, only(byte), to);
    from = to;
  }
  return from;
}

}  // namespace

CharacterSet::CharacterSet(std::initializer_list<Interval> intervals) : intervals_(intervals) { normalize(); }

void CharacterSet::add(const CharacterSet& other) {
  intervals_.insert(intervals_.end(), other.intervals_.begin(), other.intervals_.end());
  std::ranges::inplace_merge(intervals_, intervals_.end() - std::ssize(other.intervals_), {}, &Interval::first);
  normalize();
}

void CharacterSet::normalize() {
  if (!std::ranges::is_sorted(intervals_, {}, &Interval::first)) std::ranges::sort(intervals_, {}, &Interval::first);
  for (const Interval& interval : std::exchange(intervals_, {})) {
    if (intervals_.empty() || intervals_.back().last + 1 < interval.first) {
      intervals_.push_back(interval);
    } else {
      intervals_.back().last = std::max(intervals_.back().last, interval.last);
    }
  }
}

CharacterSet CharacterSet::complement() const {
  CharacterSet others;
  int32_t next = 0;
  for (const Interval& interval : intervals_) {
    if (next < interval.first) others.intervals_.push_back({next, interval.first - 1});
    next = interval.last + 1;
  }
  if (next <= kLastCodePoint) others.intervals_.push_back({next, kLastCodePoint});
  return others;
}

Nfa::Node add_character(Nfa& nfa, Nfa::Node from, const CharacterSet& characters) {
  Speller speller(nfa, from);
  for (const Interval& interval : characters.intervals()) {
    for (const Interval& unescaped : kUnescaped) {
      const Interval common{std::max(interval.first, unescaped.first), std::min(interval.last, unescaped.last)};
      if (common.first <= common.last) speller.add_utf8(common);
    }
    for (int32_t code = interval.first; code <= std::min<int32_t>(interval.last, '\\'); ++code) {
      if (code < ' ' || code == '"' || code == '\\') speller.add_escape(static_cast<char>(code));
    }
  }
  return speller.end();
}

Nfa::Node add_any_spelling(Nfa& nfa, Nfa::Node from) {
  constexpr std::string_view kHex = "0123456789abcdefABCDEF", kHexButD = "0123456789abcefABCEF";
  const Nfa::Node end = add_character(nfa, from, CharacterSet::all());
  const Nfa::Node escape = nfa.after(from, "\\u");
  nfa.link(nfa.after(from, "\\/"), end);
  nfa.link(after_each(nfa, escape, {kHexButD, kHex, kHex, kHex}), end);
  nfa.link(after_each(nfa, escape, {"dD", "01234567", kHex, kHex}), end);
  nfa.link(after_each(nfa, escape, {"dD", "89abAB", kHex, kHex, "\\", "u", "dD", "cdefCDEF", kHex, kHex}), end);
  return end;
}

}  // namespace tilewright::grammar
