#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "support/strings.h"
#include "text/jinja/limits.h"
#include "text/jinja/strings.h"
#include "text/pattern.h"
#include "text/unicode.h"

namespace tilewright::jinja {
namespace {

using Kind = Token::Kind;
constexpr size_t kNowhere = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool starts_name(char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      read_text();
      if (!rest_.empty()) read_tag();
    }
    emit(Kind::end, "");
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  void emit(Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }
  [[noreturn]] void reject(std::string_view message) const { fail_at_line(ErrorKind::invalid_input, line_, message); }

  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    line_ += std::ranges::count(taken, '\n');
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_spaces() { take(rest_.size() - text::strip_left(rest_, is_space).size()); }

  size_t find_tag() const {
    size_t at = rest_.find('{');
    while (at != kNowhere && peek(at + 1) != '{' && peek(at + 1) != '%' && peek(at + 1) != '#')
      at = rest_.find('{', at + 1);
    return at;
  }

  void read_text() {
    const bool at_line_start = rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
    std::string_view text = take(find_tag());
    if (peek(2) == '-') {
      text = text::strip_right(text, is_space);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t last_line = text.rfind('\n') + 1;
      const bool only_indent = text::strip_left(text.substr(last_line), is_space).empty();
      if (only_indent && (last_line > 0 || at_line_start)) text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(Kind::text, text);
  }

  void read_tag() {
    const char type = peek(1);
    take(peek(2) == '-' || peek(2) == '+' ? 3 : 2);
    if (type == '#') return skip_comment();
    const std::string_view closer = type == '{' ? "}}" : "%}";
    emit(type == '{' ? Kind::output_begin : Kind::block_begin, "");
    const int first_line = line_;
    for (skip_spaces(); open_brackets_ > 0 || !close_tag(closer); skip_spaces()) {
      if (rest_.empty()) fail_at_line(ErrorKind::invalid_input, first_line, fmt::format("'{}' is missing", closer));
      read_token();
    }
    tokens_.push_back({Kind::tag_end, std::string(closer), tokens_.back().line});
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) reject("'#}' is missing");
    take(end > 0 && (peek(end - 1) == '-' || peek(end - 1) == '+') ? end - 1 : end);
    close_tag("#}");
  }

  bool close_tag(std::string_view closer) {
    const bool is_output = closer == "}}";
    const bool marked = peek() == '-' || (peek() == '+' && !is_output);
    if (!rest_.substr(marked ? 1 : 0).starts_with(closer)) return false;
    const char mark = take(marked ? 3 : 2)[0];
    if (mark == '-') skip_spaces();
    if (!marked && !is_output && peek() == '\n') take(1);
    return true;
  }

  void read_token() {
    if (is_digit(peek())) return read_number();
    if (peek() == '\'' || peek() == '"') return read_string();
    if (!starts_name(peek())) return read_symbol();
    size_t end = 0;
    while (starts_name(peek(end)) || is_digit(peek(end))) ++end;
    if (end > kMaxNameBytes) {
      fail_at_line(ErrorKind::unsupported, line_,
                   fmt::format("a name is past the limit of {} characters", kMaxNameBytes));
    }
    emit(Kind::name, take(end));
  }

  size_t after_digits(size_t at) const {
    while (is_digit(peek(at)) || (peek(at) == '_' && is_digit(peek(at + 1)))) ++at;
    return at;
  }

  void read_number() {
    const size_t whole = after_digits(0);
    size_t end = whole;
    const bool is_index = tokens_.back().kind == Kind::symbol && tokens_.back().text == ".";
    if (!is_index && peek(end) == '.' && is_digit(peek(end + 1))) end = after_digits(end + 1);
    if (peek(end) == 'e' || peek(end) == 'E') {
      const size_t exponent = end + (peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
      if (is_digit(peek(exponent))) end = after_digits(exponent);
    }
    emit(end == whole ? Kind::integer : Kind::real, take(end));
    std::erase(tokens_.back().text, '_');
  }

  void read_symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return emit(Kind::symbol, take(2));
    }
    const auto is_one_of = [this](std::string_view symbols) { return symbols.find(peek()) != kNowhere; };
    if (is_one_of("([{")) {
      ++open_brackets_;
    } else if (is_one_of(")]}") && open_brackets_ > 0) {
      --open_brackets_;
    } else if (!is_one_of("+-*/%~<>=.,:|")) {
      reject("unexpected " + in_quotes(text::first_character(rest_)));
    }
    emit(Kind::symbol, take(1));
  }

  void read_string() {
    const int first_line = line_;
    const char quote = take(1)[0];
    std::string text;
    while (peek() != quote) {
      if (rest_.empty()) fail_at_line(ErrorKind::invalid_input, first_line, "a string is not closed");
      const char byte = take(1)[0];
      text += byte == '\\' ? read_escape() : std::string(1, byte);
    }
    take(1);
    emit(Kind::string, text);
  }

  std::string read_escape() {
    constexpr std::string_view kLetters = "ntrabfv\\'\"";
    constexpr std::string_view kMeanings = "\n\t\r\a\b\f\v\\'\"";
    if (kLetters.find(peek()) != kNowhere) return {kMeanings[kLetters.find(take(1))]};
    const size_t octal_digits = std::min<size_t>(rest_.substr(0, 3).find_first_not_of("01234567"), 3);
    if (octal_digits > 0) return read_code_point(octal_digits, 8);
    switch (peek()) {
      case '\n': take(1); return "";
      case 'x': take(1); return read_code_point(2, 16);
      case 'u': take(1); return read_code_point(4, 16);
      case 'U': take(1); return read_code_point(8, 16);
      case 'N': fail_at_line(ErrorKind::unsupported, line_, "the escape \\N is not supported");
      default: return "\\";
    }
  }

  std::string read_code_point(size_t count, int base) {
    const std::string_view digits = take(count);
    uint32_t point = 0;
    const size_t parsed =
        std::from_chars(digits.data(), digits.data() + digits.size(), point, base).ptr - digits.data();
    if (parsed != count || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff)) {
      reject("the escape " + in_quotes(text::up_to_invalid_utf8(digits)) + " is not a character");
    }
    return text::to_utf8(point);
  }

  std::string_view source_;
  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  int open_brackets_ = 0;  // inside one, "}}" closes dicts and not the tag
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    fail(ErrorKind::unsupported, "it is larger than the limit of {} MiB", kMaxSourceBytes >> 20);
  }
  if (const auto offset = text::find_invalid_utf8(source)) {
    fail(ErrorKind::invalid_input, "byte {} is not UTF-8", *offset);
  }
  std::string lines = text::Pattern::literal("\r\n").replace_all(source, "\n");
  std::ranges::replace(lines, '\r', '\n');
  if (lines.ends_with('\n')) lines.pop_back();
  return Lexer(lines).run();
}

void fail_at_line(ErrorKind kind, int line, std::string_view message) { fail(kind, "line {}: {}", line, message); }

}  // namespace tilewright::jinja
