#include "core/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace tilewright {
namespace {

constexpr std::array<std::string_view, 8> kNames{"bf16",     "fp16",  "fp32",  "e4m3fn",
                                                 "e4m3fnuz", "int32", "int64", "uint8"};

// A floating-point format of at most 16 bits. Codes are given without their sign.
struct SmallFloat {
  int fraction_bits;
  int bias;
  uint32_t sign;
  uint32_t largest_finite;
  uint32_t overflow;  // what larger values become
  uint32_t nan;

  bool has_negative_zero() const { return nan != sign; }
};

constexpr SmallFloat kBf16{7, 127, 0x8000, 0x7f7f, 0x7f80, 0x7fc0};
constexpr SmallFloat kFp16{10, 15, 0x8000, 0x7bff, 0x7c00, 0x7e00};
constexpr SmallFloat kE4m3fn{3, 7, 0x80, 0x7e, 0x7e, 0x7f};
constexpr SmallFloat kE4m3fnuz{3, 8, 0x80, 0x7f, 0x7f, 0x80};

constexpr int kDoubleBias = 1023;
constexpr int kDoubleFractionBits = 52;

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kDoubleBias) << kDoubleFractionBits);
}

double decode(const SmallFloat& format, uint32_t code) {
  const uint32_t magnitude = code & (format.sign - 1);
  const double sign = (code & format.sign) != 0 ? -1 : 1;
  if (code == format.nan) return std::numeric_limits<double>::quiet_NaN();
  if (magnitude > format.largest_finite) {
    return magnitude == format.overflow ? sign * std::numeric_limits<double>::infinity()
                                        : std::numeric_limits<double>::quiet_NaN();
  }
  const int exponent = std::max<int>(magnitude >> format.fraction_bits, 1);
  const uint32_t significand = magnitude - ((exponent - 1) << format.fraction_bits);
  return sign * significand * power_of_two(exponent - format.bias - format.fraction_bits);
}

uint32_t encode(const SmallFloat& format, double value) {
  if (std::isnan(value)) return format.nan;
  const double size = std::min(std::abs(value), 1e60);
  const int unbiased = static_cast<int>(std::bit_cast<uint64_t>(size) >> kDoubleFractionBits) - kDoubleBias;
  const int exponent = std::max(unbiased + format.bias, 1);
  // A significand that rounds up to the next power of two carries into the exponent field.
  const auto significand = std::lrint(size * power_of_two(format.bias + format.fraction_bits - exponent));
  uint32_t magnitude = ((exponent - 1) << format.fraction_bits) + significand;
  if (magnitude > format.largest_finite) magnitude = format.overflow;
  const bool negative = std::signbit(value) && (magnitude != 0 || format.has_negative_zero());
  return negative ? magnitude | format.sign : magnitude;
}

template <class T>
T read(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class T, class Value>
void write(void* element, Value value) {
  const auto narrowed = static_cast<T>(value);
  std::memcpy(element, &narrowed, sizeof narrowed);
}

}  // namespace

std::string_view name_of(DType type) { return kNames.at(static_cast<size_t>(type)); }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DType>(found - kNames.begin());
}

double load_value(DType type, const void* element) {
  switch (type) {
    case DType::bf16: return decode(kBf16, read<uint16_t>(element));
    case DType::fp16: return decode(kFp16, read<uint16_t>(element));
    case DType::fp32: return read<float>(element);
    case DType::e4m3fn: return decode(kE4m3fn, read<uint8_t>(element));
    case DType::e4m3fnuz: return decode(kE4m3fnuz, read<uint8_t>(element));
    case DType::int32: return read<int32_t>(element);
    case DType::uint8: return read<uint8_t>(element);
    case DType::int64: break;
  }
  return static_cast<double>(read<int64_t>(element));
}

void store_value(DType type, void* element, double value) {
  switch (type) {
    case DType::bf16: return write<uint16_t>(element, encode(kBf16, value));
    case DType::fp16: return write<uint16_t>(element, encode(kFp16, value));
    case DType::fp32: return write<float>(element, value);
    case DType::e4m3fn: return write<uint8_t>(element, encode(kE4m3fn, value));
    case DType::e4m3fnuz: return write<uint8_t>(element, encode(kE4m3fnuz, value));
    case DType::int32: return write<int32_t>(element, value);
    case DType::uint8: return write<uint8_t>(element, value);
    case DType::int64: return write<int64_t>(element, value);
  }
}

double round_to(DType type, double value) {
  uint64_t element = 0;
  store_value(type, &element, value);
  return load_value(type, &element);
}

}  // namespace tilewright
