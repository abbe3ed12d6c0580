#pragma once

#include <cstdint>

#include "core/tensor.h"

// Whether tensors share memory. They have passed Signature::measure, so no stride that counts is negative. Nothing here
// allocates.
namespace tilewright {

// From a tensor's first byte to past its last, gaps included. It is empty if the tensor is.
struct ByteRange {
  uintptr_t begin = 0, end = 0;

  static ByteRange of(const Tensor& tensor);
  bool meets(const ByteRange& other) const { return begin < other.end && other.begin < end; }
};

// Exact for slices of one buffer, such as interleaved K and V. It gives up, and says yes, only where strides are so
// unrelated that the search would be long.
bool may_overlap(const Tensor& a, const Tensor& b);
// Whether the entries of some dimension reach into one another's ranges.
bool may_overlap_itself(const Tensor& tensor);
// Whether each element of one lies exactly on that of the other.
bool coincide(const Tensor& a, const Tensor& b);

}  // namespace tilewright
