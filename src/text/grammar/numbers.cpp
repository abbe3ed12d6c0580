#include "text/grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string_view>

namespace tilewright::grammar {
namespace {

using Side = NumberRange::Side;

// From the shortest text that reads as `value`, so that a bound of 0.1 lets "0.1" pass. Rounding to a double keeps
// order, so no text on the inner side of that one reads as beyond `value`.
Decimal rounded_inwards(double value, Side side) {
  constexpr double kBeyondAll = 1e19;
  std::array<char, 400> buffer;  // the smallest double has 324 decimals
  const char* end =
      std::to_chars(buffer.begin(), buffer.end(), std::min(std::abs(value), kBeyondAll), std::chars_format::fixed).ptr;
  const std::string_view text(buffer.data(), end);
  const size_t point = std::min(text.find('.'), text.size());
  Decimal magnitude = 0;
  for (size_t at = 0; at <= point + kFractionDigits; ++at) {
    if (at != point) magnitude = magnitude * 10 + (at < text.size() ? text[at] - '0' : 0);
  }
  const bool is_cut = text.size() > point + 1 + kFractionDigits;
  if (is_cut && (side == Side::lower) == (value > 0)) ++magnitude;
  return value < 0 ? -magnitude : magnitude;
}

void narrow(NumberRange& range, Side side, Decimal bound) {
  if (side == Side::lower) {
    range.min = std::max(range.min, bound);
  } else {
    range.max = std::min(range.max, bound);
  }
}

}  // namespace

void NumberRange::limit(Side side, double bound, bool is_exclusive) {
  if (is_exclusive) bound = std::nextafter(bound, side == Side::lower ? HUGE_VAL : -HUGE_VAL);
  narrow(*this, side, rounded_inwards(bound, side));
}

void NumberRange::limit(Side side, int64_t bound, bool is_exclusive) {
  if (step >= kOne) return narrow(*this, side, kOne * bound + (!is_exclusive ? 0 : side == Side::lower ? 1 : -1));
  const auto nearest = static_cast<double>(bound);
  limit(side, nearest, is_exclusive || static_cast<Decimal>(nearest) != bound);
}

bool NumberRange::is_empty() const {
  return !NumberPrefix().can_reach(*this) && !NumberPrefix().followed_by('-')->can_reach(*this);
}

std::optional<NumberPrefix> NumberPrefix::followed_by(int byte) const {
  NumberPrefix next = *this;
  if (byte == '-' && !is_negative_ && !has_digit_) {
    next.is_negative_ = true;
  } else if (byte == '.' && has_digit_ && !has_point_) {
    next.has_point_ = true;
  } else if (byte < '0' || byte > '9') {
    return std::nullopt;
  } else if (has_point_) {
    if (last_place_ == 1) return std::nullopt;
    next.last_place_ /= 10;
    next.magnitude_ += Decimal{next.last_place_} * (byte - '0');
  } else {
    if ((has_digit_ && magnitude_ == 0) || magnitude_ > kLargestDecimal) return std::nullopt;
    next.has_digit_ = true;
    next.magnitude_ = magnitude_ * 10 + kOne * (byte - '0');
  }
  return next;
}

bool NumberPrefix::meets(const NumberRange& range, Decimal low, Decimal high) const {
  // Zero takes no sign.
  low = std::max(low, is_negative_ ? std::max<Decimal>(-range.max, 1) : range.min);
  high = std::min(high, is_negative_ ? -range.min : range.max);
  return low <= high && (range.step == 1 || high - high % range.step >= low);
}

bool NumberPrefix::can_reach(const NumberRange& range) const {
  if (!has_digit_) return meets(range, 0, kLargestDecimal);
  if (has_point_) return range.step < kOne && meets(range, magnitude_, magnitude_ + last_place_ - 1);
  if (magnitude_ == 0) return meets(range, 0, kOne - 1);
  for (Decimal low = magnitude_, width = kOne; low <= kLargestDecimal; low *= 10, width *= 10) {
    if (meets(range, low, low + width - 1)) return true;
  }
  return false;
}

bool NumberPrefix::is_in(const NumberRange& range) const {
  return has_digit_ && (!has_point_ || last_place_ != kOne) && meets(range, magnitude_, magnitude_);
}

}  // namespace tilewright::grammar
