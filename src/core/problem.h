#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/dtype.h"
#include "support/error.h"

namespace tilewright {

// Sizes are 32-bit inside kernels, with room to round up to a tile. Offsets are 64-bit.
constexpr int64_t kLargestSize = int64_t{1} << 30;
constexpr int64_t kLongestList = int64_t{1} << 20;

// In the order of Problem::Value's alternatives.
enum class KeyKind { integer, real, list, word };

// One key of an op's problem lines.
struct KeySpec {
  std::string_view name;
  KeyKind kind = KeyKind::integer;
  // The default as it would be written, or "=other" to follow an earlier key. A key without one is required.
  std::string_view fallback;
  int64_t min = 0;
  int64_t max = kLargestSize;
  std::vector<std::string_view> choices;  // the only spellings allowed, if any are listed
  // The default may depend on an earlier word. `fallback` is then the one for that key's own default.
  std::string_view depends_on;
  std::string_view (*fallback_for)(std::string_view word) = nullptr;
};

KeySpec size_key(std::string_view name, int64_t min, std::string_view fallback = {}, int64_t max = kLargestSize);
KeySpec flag_key(std::string_view name, std::string_view fallback = "0");
KeySpec list_key(std::string_view name);
KeySpec word_key(std::string_view name, std::string_view fallback, std::vector<std::string_view> choices);

struct ProblemSchema {
  std::string_view op;
  std::vector<KeySpec> keys;
};

// A parsed problem line, such as "gemm:m=7,n=2112,k=7168". Its schema must outlive it.
class Problem {
 public:
  using List = std::vector<int64_t>;
  using Value = std::variant<int64_t, double, List, std::string>;

  // One key with its value. The key must outlive it.
  struct Setting {
    Setting(std::string_view name, std::integral auto number) : key(name), value(static_cast<int64_t>(number)) {}
    Setting(std::string_view name, double number) : key(name), value(number) {}
    Setting(std::string_view name, List list) : key(name), value(std::move(list)) {}
    Setting(std::string_view name, std::string_view word) : key(name), value(std::string(word)) {}
    Setting(std::string_view name, DType type) : Setting(name, name_of(type)) {}

    std::string_view key;
    Value value;
  };
  using Settings = std::vector<Setting>;

  // The same problem, or the same error, as the line with these settings gives.
  static Problem make(const ProblemSchema& schema, const Settings& settings);
  // Case and spaces around the separators don't matter. Throws `invalid_input`, naming the key at fault.
  static Problem parse(const ProblemSchema& schema, std::string_view line);

  std::string_view op() const { return schema_->op; }
  int64_t integer(std::string_view key) const { return std::get<int64_t>(value(key)); }
  bool flag(std::string_view key) const { return integer(key) != 0; }
  double real(std::string_view key) const { return std::get<double>(value(key)); }
  const List& list(std::string_view key) const { return std::get<List>(value(key)); }
  const std::string& word(std::string_view key) const { return std::get<std::string>(value(key)); }

  // A copy with one key changed. Keys that took their default from it keep their values.
  Problem with(std::string_view key, Value new_value) const;

  // The one spelling of this problem: keys in the schema's order, defaults left out.
  std::string line() const;

  // Throws "<op>: <reason>", followed by the line that reproduces it.
  [[noreturn]] void refuse(std::string_view reason, ErrorKind kind = ErrorKind::invalid_input) const;

 private:
  // `given` has a place for each of the schema's keys.
  Problem(const ProblemSchema& schema, std::vector<std::optional<Value>> given);
  size_t index_of(std::string_view key) const;
  const Value& value(std::string_view key) const { return values_[index_of(key)]; }
  Value default_of(const KeySpec& key) const;

  const ProblemSchema* schema_;
  std::vector<Value> values_;
};

// The part of a problem line before the colon, in lower case.
std::string op_name_of(std::string_view line);

}  // namespace tilewright
