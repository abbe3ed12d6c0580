#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/attention/simd/block.h"

// Reads the lengths and the index of a call. They are data, which launch cannot check, so nothing here trusts them.
namespace tilewright::attention::simd {

// Its lengths are cut to what q and the index hold.
Sequence read_sequence(const Job& job, const Sizes& sizes, int64_t number);

// Writes the address in `cache` (k or v) of each of `keys`, or `missing` if its page is outside the cache.
void locate_keys(const Block& block, const Tensor& cache, KeyRange keys, const std::byte** addresses,
                 const std::byte* missing = nullptr);

}  // namespace tilewright::attention::simd
