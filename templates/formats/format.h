#pragma once

// The description of an operand's format, for host and device. src/plan/weight_formats.h has the named ones.
//
// A value is (element - zero point) * scale * row scale, without the parts that the format lacks.
namespace tw {

// `half`, here and in ScaleType, is the problem's 16-bit `dtype`.
enum class Element : int {
  half,
  e4m3,
  int4,  // 0 to 15, with a zero point of 8 unless the format stores them
  e2m1,  // codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and bit 3 is the sign
};

enum class ScaleType : int {
  none,
  fp32,
  half,
  e4m3fn,  // on every card
  ue8m0,   // a byte e means 2^(e - 127), and 255 is NaN
};

// The values that share a scale.
enum class Granularity : int {
  none,
  tensor,
  row,    // a token of activations, or an output channel of weights
  group,  // `group` adjacent values of a row
  block,  // `group` columns of `group` rows
};

constexpr int kDefaultZeroPoint = 8;

struct Format {
  Element element = Element::half;
  ScaleType scale_type = ScaleType::none;
  Granularity granularity = Granularity::none;
  int group = 0;
  bool zeros = false;       // a zero point beside each scale
  bool row_scales = false;  // a second level of scales, in FP32

  // Whether a GEMM takes it in the layout of templates/formats/packed_layout.h.
  constexpr bool is_packed() const { return element == Element::int4 || element == Element::e2m1; }
  // Whether one scale serves all of K.
  constexpr bool scales_whole_rows() const {
    return granularity == Granularity::tensor || granularity == Granularity::row;
  }
  constexpr bool operator==(const Format&) const = default;
};

}  // namespace tw
