#pragma once

#include <compare>
#include <cstdint>
#include <optional>

// Numbers within bounds. They are written without an exponent, so that each digit narrows the value.
namespace tilewright::grammar {

// Exact, in units of 10^-18. It is at most the largest int64, so ten times one still fits.
using Decimal = __int128;
constexpr int kFractionDigits = 18;
constexpr Decimal kOne = 1'000'000'000'000'000'000;
constexpr Decimal kLargestDecimal = kOne * INT64_MAX;

// The multiples of `step` from `min` to `max`. With a step of 1 or more, they are written as integers.
struct NumberRange {
  enum class Side { lower, upper };

  // Keeps the numbers that are within the bound once a validator has rounded them to doubles.
  void limit(Side side, double bound, bool is_exclusive);
  void limit(Side side, int64_t bound, bool is_exclusive);
  bool is_empty() const;

  Decimal min = -kLargestDecimal, max = kLargestDecimal, step = 1;
};

// The start of a number's text.
class NumberPrefix {
 public:
  auto operator<=>(const NumberPrefix&) const = default;

  // None if JSON has no such number, or it has too many digits.
  std::optional<NumberPrefix> followed_by(int byte) const;
  bool can_reach(const NumberRange& range) const;
  bool is_in(const NumberRange& range) const;

 private:
  // Whether the range has a number of this sign whose magnitude is from `low` to `high`.
  bool meets(const NumberRange& range, Decimal low, Decimal high) const;

  Decimal magnitude_ = 0;
  int64_t last_place_ = kOne;  // the value of a 1 in the last digit
  bool is_negative_ = false, has_digit_ = false, has_point_ = false;
};

}  // namespace tilewright::grammar
