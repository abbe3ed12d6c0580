#include "core/tensor.h"

#include <algorithm>

#include "support/error.h"

namespace tilewright {

Tensor Tensor::dense(void* data, DType dtype, std::initializer_list<int64_t> shape) {
  if (shape.size() > kMaxRank) fail(ErrorKind::internal, "a tensor has at most {} dimensions", kMaxRank);
  Tensor tensor{data, dtype, static_cast<int>(shape.size())};
  std::copy(shape.begin(), shape.end(), tensor.shape.begin());
  int64_t stride = 1;
  for (int dim = tensor.rank - 1; dim >= 0; --dim) {
    tensor.strides[dim] = stride;
    stride *= tensor.shape[dim];
  }
  return tensor;
}

int64_t Tensor::elements() const {
  int64_t count = 1;
  for (int dim = 0; dim < rank; ++dim) count *= shape[dim];
  return count;
}

int64_t Tensor::extent_bytes() const {
  if (elements() == 0) return 0;
  int64_t last = 0;
  for (int dim = 0; dim < rank; ++dim) last += (shape[dim] - 1) * strides[dim];
  return (last + 1) * size_of(dtype);
}

Tensor Tensor::slice(int dim, int64_t first, int64_t count) const {
  if (dim < 0 || dim >= rank || first < 0 || count < 0 || first + count > shape[dim]) {
    fail(ErrorKind::internal, "cannot take {} entries from {} in dimension {} of {}", count, first, dim, describe());
  }
  Tensor part = *this;
  part.data = as<std::byte>() + first * strides[dim] * size_of(dtype);
  part.shape[dim] = count;
  return part;
}

Tensor Tensor::split_last(int64_t inner) const {
  if (rank == 0 || rank == kMaxRank || inner <= 0 || strides[rank - 1] != 1 || shape[rank - 1] % inner != 0) {
    fail(ErrorKind::internal, "cannot split the last dimension of {} into runs of {}", describe(), inner);
  }
  Tensor split = *this;
  split.shape[rank - 1] /= inner;
  split.strides[rank - 1] = inner;
  split.shape[rank] = inner;
  split.strides[rank] = 1;
  ++split.rank;
  return split;
}

std::string Tensor::describe() const {
  std::string text = fmt::format("{}[", name_of(dtype));
  for (int dim = 0; dim < rank; ++dim) text += fmt::format("{}{}", dim == 0 ? "" : ", ", shape[dim]);
  return text + "]";
}

}  // namespace tilewright
