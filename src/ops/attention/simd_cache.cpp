#include "ops/attention/simd_cache.h"

#include <algorithm>

namespace tilewright::attention::simd {
namespace {

int64_t read_index(const Tensor& index, int64_t offset) {
  return index.dtype == DType::int64 ? index.as<int64_t>()[offset] : index.as<int32_t>()[offset];
}

struct Span {
  int64_t first, length;
};

Span read_span(const Tensor& starts, int64_t number, int64_t limit) {
  const int64_t first = std::clamp<int64_t>(read_index(starts, number), 0, limit);
  return {first, std::clamp(read_index(starts, number + 1), first, limit) - first};
}

}  // namespace

Sequence read_sequence(const Job& job, const Sizes& sizes, int64_t number) {
  const Shape& shape = job.shape;
  const Span queries = shape.is_decode() ? Span{number * shape.decode_q_len, shape.decode_q_len}
                                         : read_span(job.call[kQStarts], number, sizes[kTokens]);
  const Span keys =
      shape.slots
          ? read_span(job.call[kKvStarts], number, sizes[kIndexEntries])
          : Span{0, std::clamp<int64_t>(read_index(job.call[kKvLens], number), 0, sizes[kIndexEntries] * shape.page)};
  return {number, queries.first, static_cast<int>(queries.length),
          static_cast<int>(std::min(keys.length, kLargestSize)), keys.first};
}

void locate_keys(const Block& block, const Tensor& cache, KeyRange keys, const std::byte** addresses) {
  const Job& job = block.job;
  const int page_size = job.shape.page;
  const auto address = [&](int64_t page, int64_t place) -> const std::byte* {
    return page >= 0 && page < cache.shape[0] ? cache.address(page, place, block.kv_head) : nullptr;
  };
  if (job.shape.slots) {
    for (int key = keys.first; key < keys.end; ++key) {
      const int64_t slot = read_index(job.call[kSlots], block.sequence.first_entry + key);
      *addresses++ = slot < 0 ? nullptr : address(slot / page_size, slot % page_size);
    }
    return;
  }
  const Tensor& table = job.call[kBlockTable];
  const int64_t key_bytes = cache.strides[1] * size_of(cache.dtype);
  for (int key = keys.first; key < keys.end;) {
    const std::byte* page = address(read_index(table, block.sequence.number * table.strides[0] + key / page_size), 0);
    for (int place = key % page_size; place < page_size && key < keys.end; ++place, ++key) {
      *addresses++ = page == nullptr ? nullptr : page + place * key_bytes;
    }
  }
}

}  // namespace tilewright::attention::simd
