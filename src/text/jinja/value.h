#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

namespace tilewright::jinja {

class Value;
struct Statement;
struct List;
struct Dict;

using Values = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;
using Variables = std::map<std::string, Value, std::less<>>;

// Prints as nothing, is false and is empty. Any other use is an error that names it.
struct Undefined {
  std::string name;
};
struct None {};
// A macro, or else something built in.
struct Function {
  std::string name;
  const Statement* macro = nullptr;
};
// The `loop` variable.
struct Loop {
  std::shared_ptr<const Values> items;
  int64_t index;
};
// They differ in how they print and compare, and a generator is true even when empty.
enum class ListKind { list, tuple, generator };

// A value with Python's behaviour. Copies are cheap, and only a namespace can be changed.
class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : data_(std::move(undefined)) {}
  Value(None none) : data_(none) {}
  Value(bool flag) : data_(flag) {}
  Value(int64_t integer) : data_(integer) {}
  Value(double real) : data_(real) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(Function function) : data_(std::move(function)) {}
  Value(Loop loop) : data_(std::move(loop)) {}
  Value(Values items, ListKind kind = ListKind::list);
  // A repeated key keeps its first place and its last value.
  Value(Entries entries);
  static Value new_namespace();

  // Null unless the value is of that type.
  template <class T>
  const T* get() const {
    if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, List> || std::is_same_v<T, Dict>) {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&data_);
      return shared ? shared->get() : nullptr;
    } else {
      return std::get_if<T>(&data_);
    }
  }
  template <class T>
  bool is() const {
    return get<T>() != nullptr;
  }
  Variables* as_namespace() const;
  // A boolean counts as an integer, and an integer as a number.
  std::optional<int64_t> as_integer() const;
  std::optional<double> as_number() const;

  // These throw if the value is of another type.
  const std::string& string() const;
  int64_t integer() const;
  const Dict& dict() const;
  // What a for loop visits.
  Values items() const;
  int64_t length() const;

  bool truth() const;
  // Python's str() and repr().
  std::string text() const;
  std::string repr() const;
  // For messages: "a string", or "'name' (undefined)".
  std::string describe() const;

  friend bool operator==(const Value& left, const Value& right);

 private:
  std::variant<Undefined, None, bool, int64_t, double, std::shared_ptr<const std::string>, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>, std::shared_ptr<Variables>, Function, Loop>
      data_;
};

// The size of a container with all that it holds, counting shared parts each time.
struct Extent {
  // Throws past the limits, and for a namespace, which could come to hold itself.
  void add(const Value& member);

  int depth = 1;
  size_t bytes = 0;
};

struct List {
  Values items;
  ListKind kind;
  Extent extent;
};

struct Dict {
  const Value* find(const Value& key) const;

  Entries entries;
  std::unordered_map<std::string, size_t> positions;
  Extent extent;
};

// Throws if a text of this size is past the limit.
void check_size(size_t bytes);
// These two count their steps.
void append(std::string& text, std::string_view more);
std::vector<std::string_view> characters_of(std::string_view string);

}  // namespace tilewright::jinja
