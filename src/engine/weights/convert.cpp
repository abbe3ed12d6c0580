#include "engine/weights/convert.h"

#include <cstring>

namespace tilewright {
namespace {

uint16_t round_to_bf16(uint32_t bits) {
  // The carry of rounding would turn some NaNs into infinity or zero.
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return is_nan ? 0x7fc0U : (bits + 0x7fffU + ((bits >> 16) & 1)) >> 16;
}

}  // namespace

std::string convert_values(std::string_view bytes, DType from, DType to) {
  const size_t count = bytes.size() / size_of(from);
  std::string converted(count * size_of(to), '\0');
  // Whole checkpoints take this path, and the general one is many times slower.
  if (from == DType::fp32 && to == DType::bf16) {
    for (size_t i = 0; i < count; ++i) {
      uint32_t wide = 0;
      std::memcpy(&wide, &bytes[i * sizeof(wide)], sizeof(wide));
      const uint16_t narrow = round_to_bf16(wide);
      std::memcpy(&converted[i * sizeof(narrow)], &narrow, sizeof(narrow));
    }
    return converted;
  }
  for (size_t i = 0; i < count; ++i) {
    store_value(to, &converted[i * size_of(to)], load_value(from, &bytes[i * size_of(from)]));
  }
  return converted;
}

std::string convert_values(std::span<const float> values, DType to) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  return to == DType::fp32 ? std::string(bytes) : convert_values(bytes, DType::fp32, to);
}

}  // namespace tilewright
