#pragma once

#include "ops/formats/quantized_matrix.h"

namespace tilewright::formats {

// Quantises 16-bit `weights` into `to`, which is FP8 in square blocks. A block's scale is its largest finite magnitude
// over the format's, times whichever of 8/8, 9/8, ... 15/8 leaves the least squared error. FP8 has range to spare, and
// where its few large weights fall between the codes decides much of a block's error.
void round_to_fp8(const Tensor& weights, const QuantizedMatrix& to, int threads);

}  // namespace tilewright::formats
