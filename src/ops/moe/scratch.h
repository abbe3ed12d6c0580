#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor.h"
#include "ops/moe/shape.h"

namespace tilewright::moe {

// The intermediate results of one call, laid out in its workspace. Rows are 16-byte aligned, and scales are dense.
struct Scratch {
  // With a null `workspace`, only `bytes` is of use.
  Scratch(const Shape& shape, int64_t tokens, void* workspace);

  Tensor x_quantized, x_scales;  // empty unless the weights are FP8
  Tensor gates, ups;             // fp32, and from here on a row for each pair
  Tensor activations, activation_scales;
  Tensor results;    // fp32
  size_t bytes = 0;  // a multiple of kWorkspaceAlignment
};

}  // namespace tilewright::moe
