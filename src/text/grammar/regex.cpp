#include "text/grammar/regex.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>
#include <utility>
#include <vector>

#include "support/strings.h"
#include "text/grammar/characters.h"
#include "text/unicode.h"

namespace tilewright::grammar {
namespace {

constexpr Interval kOnce{1, 1};

// What a class matches in every dialect, and in at least one.
struct Class {
  Class negated() const { return {possibly.complement(), surely.complement()}; }
  void add(const Class& other) {
    surely.add(other.surely);
    possibly.add(other.possibly);
  }

  CharacterSet surely, possibly;
};

Class exactly(Interval codes) { return {{codes}, {codes}}; }

Class widened(const CharacterSet& surely, CharacterSet more) {
  more.add(surely);
  return {surely, std::move(more)};
}

// Of \d, \w and \s, and of their capitals.
std::optional<Class> class_named(char letter) {
  const CharacterSet beyond_ascii{{0x80, kLastCodePoint}};
  switch (letter) {
    case 'd': return widened({{'0', '9'}}, beyond_ascii);
    case 'w': return widened({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, beyond_ascii);
    case 's':
      return widened({{'\t', '\r'}, {' ', ' '}}, {{0x1c, 0x1f},
                                                  {0x85, 0x85},
                                                  {0xa0, 0xa0},
                                                  {0x1680, 0x1680},
                                                  {0x180e, 0x180e},
                                                  {0x2000, 0x200a},
                                                  {0x2028, 0x2029},
                                                  {0x202f, 0x202f},
                                                  {0x205f, 0x205f},
                                                  {0x3000, 0x3000},
                                                  {0xfeff, 0xfeff}});
    case 'D':
    case 'W':
    case 'S': return class_named(static_cast<char>(std::tolower(letter)))->negated();
    default: return std::nullopt;
  }
}

// One character of a set, or else a group of alternatives, repeated.
struct Term {
  CharacterSet characters;
  std::vector<std::vector<Term>> alternatives;
  Interval times = kOnce;
};
using Sequence = std::vector<Term>;

class Parser {
 public:
  explicit Parser(std::string_view pattern) : rest_(pattern) {}

  Term parse() {
    const Term anything{.characters = CharacterSet::all(), .times = {}};
    Term whole;
    do {
      const bool starts = take("^");
      Sequence& terms = whole.alternatives.emplace_back(sequence(0));
      if (!starts) terms.insert(terms.begin(), anything);
      if (!take("$")) terms.push_back(anything);
    } while (take("|"));
    if (rest_.starts_with(')')) fail(ErrorKind::invalid_input, "a ) closes no group");
    if (!rest_.empty()) refuse_anchor();
    return whole;
  }

 private:
  [[noreturn]] static void refuse_anchor() {
    fail(ErrorKind::unsupported, "^ and $ can be enforced only at its two ends, outside all groups");
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  bool is_at(std::string_view bytes) const { return !rest_.empty() && bytes.find(rest_[0]) != std::string_view::npos; }

  int32_t take_character() {
    if (rest_.empty()) fail(ErrorKind::invalid_input, "it ends within a class or an escape");
    const std::string_view character = text::first_character(rest_);
    rest_.remove_prefix(character.size());
    return static_cast<int32_t>(text::code_point_of(character));
  }

  std::optional<int32_t> take_number(size_t most_digits, int base) {
    uint32_t number = 0;
    const std::string_view digits = rest_.substr(0, most_digits);
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - rest_.data());
    return static_cast<int32_t>(number);
  }

  Sequence sequence(int depth) {
    Sequence terms;
    while (!rest_.empty() && !is_at("|)$")) {
      terms.push_back(atom(depth));
      terms.back().times = quantifier();
    }
    return terms;
  }

  Term atom(int depth) {
    if (is_at("^")) refuse_anchor();
    if (is_at("*+?{")) fail(ErrorKind::unsupported, "a {} follows nothing that it could repeat", rest_[0]);
    if (take("(")) return group(depth + 1);
    if (take("[")) return {bracketed().surely};
    if (take(".")) return {CharacterSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}.complement()};
    if (const std::optional<Class> named = take_named_class()) return {named->surely};
    const int32_t code = literal();
    return {CharacterSet{{code, code}}};
  }

  Term group(int depth) {
    if (depth > kMaxPatternDepth) fail(ErrorKind::unsupported, "groups nest past the limit of {}", kMaxPatternDepth);
    const bool looks_behind = rest_.starts_with("?<=") || rest_.starts_with("?<!");
    if (!looks_behind && (take("?<") || take("?P<"))) {
      while (take_character() != '>') {
      }
    } else if (!take("?:") && is_at("?")) {
      fail(ErrorKind::unsupported, "a lookaround or a flag, as at {}, can't be enforced", in_quotes(rest_));
    }
    Term term;
    do {
      term.alternatives.push_back(sequence(depth));
    } while (take("|"));
    if (is_at("$")) refuse_anchor();
    if (!take(")")) fail(ErrorKind::invalid_input, "a ( is not closed");
    return term;
  }

  Interval quantifier() {
    constexpr size_t kMostDigits = 9;
    Interval times;
    if (take("+")) {
      times.first = 1;
    } else if (take("?")) {
      times.last = 1;
    } else if (take("{")) {
      const std::optional<int32_t> min = take_number(kMostDigits, 10);
      times.first = min.value_or(0);
      times.last = take(",") ? take_number(kMostDigits, 10).value_or(kUnlimited) : times.first;
      if (!min || !take("}") || times.last < times.first) {
        fail(ErrorKind::invalid_input, "a {{ begins no count such as {{2,5}}");
      }
    } else if (!take("*")) {
      return kOnce;
    }
    take("?");  // a lazy repeat matches the same texts
    return times;
  }

  Class bracketed() {
    const bool is_negated = take("^");
    Class members;
    do {
      if (is_at("[]") || rest_.starts_with("&&") || rest_.starts_with("--") || rest_.starts_with("~~")) {
        fail(ErrorKind::unsupported, "dialects differ on a class that has {}; escape it",
             in_quotes(rest_.substr(0, 1)));
      }
      if (const std::optional<Class> named = take_named_class()) {
        members.add(*named);
        continue;
      }
      const int32_t first = literal();
      const int32_t last = !rest_.starts_with("-]") && take("-") ? literal() : first;
      if (last < first) fail(ErrorKind::invalid_input, "a range of characters runs backwards");
      members.add(exactly({first, last}));
    } while (!take("]"));
    return is_negated ? members.negated() : members;
  }

  std::optional<Class> take_named_class() {
    std::optional<Class> named = rest_.size() > 1 && rest_[0] == '\\' ? class_named(rest_[1]) : std::nullopt;
    if (named) rest_.remove_prefix(2);
    return named;
  }

  int32_t literal() {
    constexpr std::string_view kLetters = "tnvfr", kControls = "\t\n\v\f\r";
    if (!take("\\")) return take_character();
    if (take("x")) return hexadecimal(2);
    if (take("u")) return hexadecimal(4);
    const int32_t code = take_character();
    if (code >= 0x80 || std::isalnum(code) == 0) return code;
    const size_t control = kLetters.find(static_cast<char>(code));
    if (control == std::string_view::npos)
      fail(ErrorKind::unsupported, "\\{} can't be enforced", static_cast<char>(code));
    return kControls[control];
  }

  int32_t hexadecimal(size_t digits) {
    const size_t before = rest_.size();
    const std::optional<int32_t> code = take_number(digits, 16);
    if (before - rest_.size() != digits) fail(ErrorKind::invalid_input, "an escape lacks its {} digits", digits);
    if (Interval{0xd800, 0xdfff}.holds(*code)) fail(ErrorKind::unsupported, "an escaped surrogate can't be enforced");
    return *code;
  }

  std::string_view rest_;
};

Nfa::Node add_term(Nfa& nfa, Nfa::Node from, const Term& term);

Nfa::Node add_once(Nfa& nfa, Nfa::Node from, const Term& term) {
  if (term.alternatives.empty()) return add_character(nfa, from, term.characters);
  const Nfa::Node end = nfa.add();
  for (const Sequence& sequence : term.alternatives) {
    Nfa::Node node = from;
    for (const Term& part : sequence) node = add_term(nfa, node, part);
    nfa.link(node, end);
  }
  return end;
}

Nfa::Node add_term(Nfa& nfa, Nfa::Node from, const Term& term) {
  for (int32_t i = 0; i < term.times.first; ++i) from = add_once(nfa, from, term);
  if (term.times.last == term.times.first && term.times.first != 0) return from;
  const Nfa::Node end = nfa.add();
  nfa.link(from, end);
  if (term.times.last == kUnlimited) {
    nfa.link(add_once(nfa, end, term), end);
    return end;
  }
  for (int32_t i = term.times.first; i < term.times.last; ++i) {
    from = add_once(nfa, from, term);
    nfa.link(from, end);
  }
  return end;
}

}  // namespace

Nfa::Node add_pattern(Nfa& nfa, Nfa::Node from, std::string_view pattern) {
  if (pattern.size() > kMaxPatternBytes)
    fail(ErrorKind::unsupported, "it is past the limit of {} bytes", kMaxPatternBytes);
  return add_term(nfa, from, Parser(pattern).parse());
}

}  // namespace tilewright::grammar
