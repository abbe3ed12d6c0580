#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tilewright {

enum class DType { bf16, fp16, fp32, e4m3fn, e4m3fnuz, int32, int64, uint8 };

constexpr bool is_fp8(DType type) { return type == DType::e4m3fn || type == DType::e4m3fnuz; }
constexpr bool is_integer(DType type) { return type == DType::int32 || type == DType::int64 || type == DType::uint8; }

constexpr int size_of(DType type) {
  if (is_fp8(type) || type == DType::uint8) return 1;
  if (type == DType::bf16 || type == DType::fp16) return 2;
  return type == DType::int64 ? 8 : 4;
}

// Also the name of the element type in templates (templates/common/types.h).
std::string_view name_of(DType type);
std::optional<DType> parse_dtype(std::string_view name);

// The largest finite value of an FP8 format.
constexpr double fp8_maximum(DType type) { return type == DType::e4m3fnuz ? 240 : 448; }

// Exact scalar conversions, for references and tests; they share no code with the kernels. Storing rounds to nearest,
// ties to even. The 16-bit types overflow to infinity and FP8 saturates.
double load_value(DType type, const void* element);
void store_value(DType type, void* element, double value);
double round_to(DType type, double value);

}  // namespace tilewright
