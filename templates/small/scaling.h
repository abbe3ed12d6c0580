#pragma once

namespace tw {

// Where the scales of quantised activations come from.
enum class Scaling : int {
  block,   // each from some adjacent values of a row
  token,   // each from a row
  tensor,  // one from all the rows
  given,   // one from the caller; values that are too large for it saturate
};

constexpr bool has_one_scale(Scaling scaling) { return scaling == Scaling::tensor || scaling == Scaling::given; }

}  // namespace tw
