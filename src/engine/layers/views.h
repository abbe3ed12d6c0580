#pragma once

#include <cstdint>
#include <utility>

#include "core/tensor.h"

// Other views of the same memory.
namespace tilewright {

// The part of a scratch tensor that has a row for each of x's.
inline Tensor rows_for(const Tensor& scratch, const Tensor& x) { return scratch.slice(0, 0, x.shape[0]); }

// With a new dimension at `dim`, along which the same values repeat.
inline Tensor repeated(Tensor tensor, int dim, int64_t times) {
  for (int later = tensor.rank++; later > dim; --later) {
    tensor.shape[later] = tensor.shape[later - 1];
    tensor.strides[later] = tensor.strides[later - 1];
  }
  tensor.shape[dim] = times;
  tensor.strides[dim] = 0;
  return tensor;
}

// [tokens, heads, n] as [heads, tokens, n].
inline Tensor heads_first(Tensor tensor) {
  std::swap(tensor.shape[0], tensor.shape[1]);
  std::swap(tensor.strides[0], tensor.strides[1]);
  return tensor;
}

}  // namespace tilewright
