#pragma once

#include <cstdint>

#include "ops/formats/quantized_matrix.h"

namespace tilewright::formats {

// Quantises one row of 16-bit `weights` into that row of `to`, which is INT4 in whole groups without zero points, with
// scales of the weights' type. The rule is that of llama.cpp's Q4_0:
//
//   scale = the group's first weight of the largest magnitude, with its sign, over -8, rounded to that type
//   q     = weight / scale in FP32, rounded to nearest even and clamped to [-8, 7]; 0 if the scale is
//
// A weight that is not finite makes its group's scale a NaN.
void round_to_int4(const Tensor& weights, int64_t row, const QuantizedMatrix& to);

}  // namespace tilewright::formats
