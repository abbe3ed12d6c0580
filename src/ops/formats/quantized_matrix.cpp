#include "ops/formats/quantized_matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace tilewright::formats {
namespace {

constexpr int kNibble = 0xf;

// What each of a group's 4-bit elements stands for.
std::array<double, 16> group_values(tw::Element element, double scale, int zero) {
  constexpr std::array<double, 16> kE2m1{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
  std::array<double, 16> values{};
  for (int code = 0; code <= kNibble; ++code) {
    values[code] = scale * (element == tw::Element::int4 ? code - zero : kE2m1[code]);
  }
  return values;
}

// Indexed by their bits. The reference spends most of its time reading weights.
const std::array<double, 256>& fp8_values(DType type) {
  const auto list = [](DType listed) {
    std::array<double, 256> values{};
    for (size_t i = 0; i < values.size(); ++i) {
      const auto code = static_cast<uint8_t>(i);
      values[i] = load_value(listed, &code);
    }
    return values;
  };
  static const auto kFn = list(DType::e4m3fn);
  static const auto kFnuz = list(DType::e4m3fnuz);
  return type == DType::e4m3fn ? kFn : kFnuz;
}

void pack_elements(const QuantizedMatrix& matrix, int64_t row, std::byte* panel) {
  const auto* from = reinterpret_cast<const uint8_t*>(matrix.values.address(row));
  for (int64_t first = 0; first < matrix.k; first += tw::kPackedStep) {
    std::array<uint8_t, tw::kPackedStep / 2> pairs{};
    const int64_t count = std::min<int64_t>(tw::kPackedStep, matrix.k - first);
    std::memcpy(pairs.data(), from + first / 2, (count + 1) / 2);
    if (count % 2 != 0) pairs[count / 2] &= kNibble;
    for (int t = 0; t < tw::kStepWords; ++t) {
      uint32_t word = 0;
      for (int column = 2 * t; column < tw::kPackedStep; column += 2 * tw::kStepWords) {
        const uint32_t pair = pairs[column / 2];
        word |= (pair & kNibble) << tw::PackedLayout::shift_of(column) |
                pair >> 4 << tw::PackedLayout::shift_of(column + 1);
      }
      const int step = static_cast<int>(first / tw::kPackedStep);
      std::memcpy(panel + tw::PackedLayout::word(step, t, static_cast<int>(row % tw::kPanelRows)), &word, sizeof word);
    }
  }
}

}  // namespace

int64_t QuantizedMatrix::scale_row(int64_t row) const {
  if (format.granularity == tw::Granularity::tensor) return 0;
  return format.granularity == tw::Granularity::block ? row / format.group : row;
}

DType scale_dtype(const tw::Format& format, DType dtype) {
  switch (format.scale_type) {
    case tw::ScaleType::half: return dtype;
    case tw::ScaleType::e4m3fn: return DType::e4m3fn;
    case tw::ScaleType::ue8m0: return DType::uint8;
    default: return DType::fp32;
  }
}

double scale_value(DType type, const std::byte* scale) {
  if (type != DType::uint8) return load_value(type, scale);
  const int exponent = std::to_integer<int>(*scale);
  return exponent == 0xff ? std::numeric_limits<double>::quiet_NaN() : std::ldexp(1.0, exponent - 127);
}

void dequantize_row(const QuantizedMatrix& matrix, int64_t row, std::span<double> out) {
  const tw::Format& format = matrix.format;
  const DType type = matrix.values.dtype;
  const auto* elements = reinterpret_cast<const uint8_t*>(matrix.values.address(row));
  if (format.element == tw::Element::half) {
    for (int64_t i = 0; i < matrix.k; ++i) out[i] = load_value(type, elements + i * size_of(type));
    return;
  }
  const double row_scale = format.row_scales ? load_value(DType::fp32, matrix.row_scales.address(row)) : 1;
  for (int64_t first = 0, group = 0; first < matrix.k; first += matrix.scale_span(), ++group) {
    const int64_t end = std::min(first + matrix.scale_span(), matrix.k);
    const double scale =
        row_scale * scale_value(matrix.scales.dtype, matrix.scales.address(matrix.scale_row(row), group));
    if (format.is_packed()) {
      const int zero =
          format.zeros ? std::to_integer<int>(*matrix.zeros.address(row, group)) & kNibble : tw::kDefaultZeroPoint;
      const auto values = group_values(format.element, scale, zero);
      for (int64_t i = first; i < end; ++i) out[i] = values[elements[i / 2] >> i % 2 * 4 & kNibble];
    } else {
      const auto& values = fp8_values(type);
      for (int64_t i = first; i < end; ++i) out[i] = scale * values[elements[i]];
    }
  }
}

void dequantize_row(const PackedMatrix& matrix, int64_t row, std::span<double> out) {
  const tw::PackedLayout& layout = matrix.layout;
  const tw::Format& format = layout.format;
  const std::byte* panel = matrix.panels.address(row / tw::kPanelRows);
  const int place = static_cast<int>(row % tw::kPanelRows);
  const double row_scale = format.row_scales ? load_value(DType::fp32, panel + layout.row_scale(place)) : 1;
  for (int first = 0, group = 0; first < layout.k; first += format.group, ++group) {
    const double scale = row_scale * scale_value(scale_dtype(format, matrix.dtype), panel + layout.scale(group, place));
    const int zero = format.zeros ? std::to_integer<int>(panel[layout.zero(group, place)]) : tw::kDefaultZeroPoint;
    const auto values = group_values(format.element, scale, zero);
    for (int column = first; column < std::min(first + format.group, layout.k); ++column) {
      uint32_t word = 0;
      std::memcpy(&word, panel + tw::PackedLayout::word_of(place, column), sizeof word);
      out[column] = values[word >> tw::PackedLayout::shift_of(column) & kNibble];
    }
  }
}

void pack_panel(const QuantizedMatrix& matrix, int64_t panel, std::byte* to) {
  const tw::PackedLayout layout = packed_layout(matrix.format, matrix.k);
  std::memset(to, 0, layout.panel_bytes());
  for (int place = 0; place < tw::kPanelRows; ++place) {
    const int64_t row = panel * tw::kPanelRows + place;
    if (row >= matrix.rows()) break;
    pack_elements(matrix, row, to);
    for (int first = 0, group = 0; first < layout.k; first += layout.format.group, ++group) {
      const int64_t given = first / matrix.scale_span();
      std::memcpy(to + layout.scale(group, place), matrix.scales.address(row, given), layout.scale_bytes());
      if (layout.format.zeros) to[layout.zero(group, place)] = *matrix.zeros.address(row, given) & std::byte{kNibble};
    }
    if (layout.format.row_scales)
      std::memcpy(to + layout.row_scale(place), matrix.row_scales.address(row), sizeof(float));
  }
}

}  // namespace tilewright::formats
