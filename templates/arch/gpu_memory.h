#pragma once

#include "templates/common/types.h"

// What CUDA and HIP spell alike. Their headers include this after defining the macros, TwoWords and FourWords. Those
// are the compiler's own vectors: the copy of a struct is split into words, which are not always put together again.
namespace tw {

// How many blocks of a kernel its compiler must leave registers for on a compute unit.
template <class Kernel>
constexpr int kResidentBlocksOf = 1;
template <class Kernel>
  requires(Kernel::kResidentBlocks > 1)
constexpr int kResidentBlocksOf<Kernel> = Kernel::kResidentBlocks;

// The block's dynamic shared memory. Kernels declare none of their own.
TW_DEVICE char* shared_memory() {
  extern __shared__ __attribute__((aligned(TW_SHARED_ALIGNMENT))) char block_shared_memory[];
  return block_shared_memory;
}

// One access, to global or shared memory, at an address that is a multiple of `Bytes`.
template <int Bytes>
TW_DEVICE Words<Bytes> load_aligned(const void* from) {
  if constexpr (Bytes == 1) {
    return {{*static_cast<const uint8*>(from)}};
  } else if constexpr (Bytes == 2) {
    return {{*static_cast<const uint16*>(from)}};
  } else if constexpr (Bytes == 4) {
    return {{*static_cast<const uint32*>(from)}};
  } else if constexpr (Bytes == 8) {
    const TwoWords words = *static_cast<const TwoWords*>(from);
    return {{words.x, words.y}};
  } else {
    static_assert(Bytes == 16);
    const FourWords words = *static_cast<const FourWords*>(from);
    return {{words.x, words.y, words.z, words.w}};
  }
}

template <int Bytes>
TW_DEVICE void store_aligned(void* to, Words<Bytes> value) {
  if constexpr (Bytes == 1) {
    *static_cast<uint8*>(to) = static_cast<uint8>(value.word[0]);
  } else if constexpr (Bytes == 2) {
    *static_cast<uint16*>(to) = static_cast<uint16>(value.word[0]);
  } else if constexpr (Bytes == 4) {
    *static_cast<uint32*>(to) = value.word[0];
  } else if constexpr (Bytes == 8) {
    *static_cast<TwoWords*>(to) = TwoWords{value.word[0], value.word[1]};
  } else {
    static_assert(Bytes == 16);
    *static_cast<FourWords*>(to) = FourWords{value.word[0], value.word[1], value.word[2], value.word[3]};
  }
}

}  // namespace tw
