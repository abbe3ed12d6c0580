#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "core/dtype.h"

namespace tilewright {

constexpr int kMaxRank = 4;

// A view of memory that someone else owns. Strides count elements.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::bf16;
  int rank = 0;
  std::array<int64_t, kMaxRank> shape{};
  std::array<int64_t, kMaxRank> strides{};

  static Tensor dense(void* data, DType dtype, std::initializer_list<int64_t> shape);

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }

  int64_t elements() const;
  // From the first element to the end of the last, gaps included.
  int64_t extent_bytes() const;
  // `count` entries of dimension `dim`, from `first`.
  Tensor slice(int dim, int64_t first, int64_t count) const;
  // The matrix at `index` of a tensor with three dimensions. Any other is returned as it is.
  Tensor matrix(int64_t index) const {
    return rank == 3 ? Tensor{address(index), dtype, 2, {shape[1], shape[2]}, {strides[1], strides[2]}} : *this;
  }
  // Splits the last dimension, which must be dense, into [n / inner, inner].
  Tensor split_last(int64_t inner) const;
  // Like "bf16[4, 16, 128]".
  std::string describe() const;

  std::byte* address(int64_t i0, int64_t i1 = 0, int64_t i2 = 0, int64_t i3 = 0) const {
    return as<std::byte>() + (i0 * strides[0] + i1 * strides[1] + i2 * strides[2] + i3 * strides[3]) * size_of(dtype);
  }
};

}  // namespace tilewright
