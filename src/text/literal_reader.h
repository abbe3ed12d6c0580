#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tilewright::text {

inline constexpr std::string_view kWhitespace = " \t\r\n";

// Reads markers, names and literals from the front of a model's text. A literal is JSON's, Python's or Gemma's, and is
// given as JSON. Whitespace before each is skipped.
class LiteralReader {
 public:
  // Thrown for text that is not what was expected. More text could change that only if it `ran_out`.
  struct Mismatch {
    bool ran_out;
  };
  // Keys and values, each as JSON.
  using Members = std::vector<std::pair<std::string, std::string>>;

  explicit LiteralReader(std::string_view text) : rest_(text) {}

  std::string_view rest() const { return rest_; }

  // A space in `marker` stands for any whitespace, or none. It throws if the text ends within the marker.
  bool take(std::string_view marker);
  void expect(std::string_view marker);
  // The text before the next `marker`, which it passes too. That must start within `max_bytes`.
  std::string_view until(std::string_view marker, size_t max_bytes = std::string_view::npos);
  // Letters, digits, and any of _ . - + $
  std::string_view word();

  std::string literal(int depth = 0);
  // Up to and with `close`, after their opening. `sign` stands between a key and its value.
  Members members(std::string_view sign, std::string_view close, int depth = 0);
  static std::string spell(const Members& members);

 private:
  void skip_whitespace();
  std::string quoted(char quote);
  bool take_string(std::string& json);

  std::string_view rest_;
};

}  // namespace tilewright::text
