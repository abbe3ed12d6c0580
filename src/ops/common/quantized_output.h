#pragma once

#include <span>
#include <vector>

#include "core/problem.h"

// What the ops that can write FP8 share.
namespace tilewright {

// The values of a row that share a scale.
inline KeySpec block_key() { return {.name = "block", .fallback = "128", .choices = {"32", "64", "128"}}; }
// The order of the scales in memory.
inline KeySpec scales_key() { return word_key("scales", "row", {"row", "column"}); }
// Rounds each scale up to a power of two, as UE8M0 would hold it. It stays an fp32.
inline KeySpec pow2_key() { return flag_key("pow2"); }

// The row that a kernel must have had before it quantised: of all that give these values and scales, the nearest to
// `expected`. So it can be compared as closely as a 16-bit output. A block whose scale is not the one that `quantize`
// would give it, with that value of the key `pow2`, comes back as NaN.
std::vector<double> before_quantizing(DType fp8, int block, std::span<const double> values,
                                      std::span<const double> scales, std::span<const double> expected,
                                      bool pow2 = false);
// The same for a scale that was given, so that values may have saturated.
std::vector<double> before_saturating(DType fp8, std::span<const double> values, double scale,
                                      std::span<const double> expected);

}  // namespace tilewright
