#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plan/op.h"

namespace tilewright {

// The keys and sizes that a caller's settings and tensors have given so far, each with its reason for errors.
class KnownKeys {
 public:
  struct Entry {
    std::string name, value;
    std::string reason;  // like "a has the shape [2, 256]"
    bool is_setting = false;
  };

  // `settings` is like "block=64,m=128". A run-time size among them is a bound, which waits for `apply_bounds`.
  KnownKeys(const Op& op, std::string_view settings);

  const std::vector<Entry>& entries() const { return entries_; }
  const Entry* find(std::string_view name) const;
  // The value, or else the key's default.
  std::optional<std::string> text(std::string_view name) const;
  // Likewise; 0 if there is neither.
  int64_t integer(std::string_view name) const;

  // The first value of a name stands.
  void learn(std::string_view name, std::string_view value, std::string reason = {});
  void learn(std::string_view name, int64_t value, std::string reason = {});
  // A list, as runs of {count, value}.
  void learn_list(std::string_view name, std::initializer_list<std::pair<int64_t, int64_t>> runs);
  void apply_bounds();

  // Not checked, and complete only once every required key is known.
  std::string line() const;
  // `reason`, between the op's name and that line.
  std::string message(std::string_view reason) const;
  [[noreturn]] void refuse(std::string_view reason) const { throw Error(ErrorKind::invalid_input, message(reason)); }

 private:
  const Op& op_;
  std::vector<Entry> entries_, bounds_;
};

}  // namespace tilewright
