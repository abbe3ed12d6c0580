#include "ops/attention/simd/block.h"

#include <algorithm>
#include <climits>
#include <limits>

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
  const Tensor *q_starts = job.call.operands[kQStarts], *kv_lens = job.call.operands[kKvLens];
  const Span queries = q_starts != nullptr ? read_span(*q_starts, number, sizes[kTokens])
                                           : Span{number * shape.tokens_each(sizes), shape.tokens_each(sizes)};
  const int64_t room = sizes[kIndexEntries] * shape.keys_of_entry();
  const Span keys =
      shape.has_kv_starts()
          ? read_span(job.call[kKvStarts], number, room)
          : Span{0, kv_lens != nullptr ? std::clamp<int64_t>(read_index(*kv_lens, number), 0, room) : room};
  return {number, queries.first, static_cast<int>(queries.length),
          static_cast<int>(std::min(keys.length + (shape.new_keys ? queries.length : 0), kLargestSize)), keys.first};
}

std::span<const int> read_list(const Block& block, int* buffer) {
  if (!block.job.shape.is_sparse()) return {};
  const auto* list = reinterpret_cast<const int*>(block.job.call[kIndices].address(block.token(0)));
  const KeyRange keys = block.unmasked(0, 0);
  return {buffer, std::copy_if(list, list + block.job.shape.top, buffer,
                               [&](int key) { return key >= keys.first && key < keys.end; })};
}

KeyRange new_keys(const Block& block, KeyRange keys) {
  if (!block.job.shape.token_mask) return {0, 0};
  return keys.within({block.sequence.kv_len - block.sequence.q_len, block.sequence.kv_len});
}

float apply_token_mask(const Block& block, int row, KeyRange keys, float* scores, int64_t stride) {
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  const Sequence& sequence = block.sequence;
  const tw::attention::TokenFlags flags = block.job.token_mask.of(
      static_cast<int>(sequence.number), static_cast<int>(sequence.first_token), sequence.q_len);
  const int first_new = sequence.kv_len - sequence.q_len, token = block.position(row) - first_new;
  float largest = kHidden;
  for (int key = keys.first; key < keys.end; ++key, scores += stride) {
    if (key >= first_new && flags.hides(token, key - first_new)) *scores = kHidden;
    largest = std::max(largest, *scores);
  }
  return largest;
}

void locate_keys(const Block& block, const Tensor& cache, KeyRange keys, const std::byte** addresses,
                 const std::byte* missing) {
  const Job& job = block.job;
  const int page_size = job.shape.page;
  const int64_t pages = cache.shape[0];
  const int64_t page_bytes = cache.strides[0] * size_of(cache.dtype),
                key_bytes = cache.strides[1] * size_of(cache.dtype);
  const std::byte* head = cache.address(0, 0, block.kv_head);
  if (job.shape.is_unpaged()) {
    const bool is_packed = job.shape.index == KeyIndex::packed;
    const std::byte* first =
        head + (is_packed ? block.sequence.first_entry * key_bytes : block.sequence.number * page_bytes);
    for (int key = keys.first; key < keys.end; ++key) {
      *addresses++ = first + (job.shape.is_sparse() ? block.listed[key] : key) * key_bytes;
    }
    return;
  }
  if (job.shape.has_slots()) {
    const Sequence& sequence = block.sequence;
    const int first_new = job.shape.new_keys ? sequence.kv_len - sequence.q_len : INT_MAX;
    const Tensor* new_rows = job.call.operands[&cache == &job.k || job.shape.v_in_k ? kKNew : kVNew];
    for (int key = keys.first; key < keys.end; ++key) {
      if (key >= first_new) {
        *addresses++ = new_rows->address(sequence.first_token + key - first_new, block.kv_head);
        continue;
      }
      const int position = job.shape.is_sparse() ? block.listed[key] : key;
      const int64_t slot = read_index(job.call[kSlots], block.sequence.first_entry + position), page = slot / page_size;
      *addresses++ = slot >= 0 && page < pages ? head + page * page_bytes + slot % page_size * key_bytes : missing;
    }
    return;
  }
  const Tensor& table = job.call[kBlockTable];
  const int64_t first_entry = block.sequence.number * table.strides[0];
  if (job.shape.is_sparse()) {
    for (int key = keys.first; key < keys.end; ++key) {
      const int position = block.listed[key];
      const int64_t page = read_index(table, first_entry + position / page_size);
      *addresses++ = page >= 0 && page < pages ? head + page * page_bytes + position % page_size * key_bytes : missing;
    }
    return;
  }
  int64_t entry = first_entry + keys.first / page_size;
  for (int left = keys.end - keys.first, place = keys.first % page_size; left > 0; place = 0) {
    const int64_t page = read_index(table, entry++);
    const bool exists = page >= 0 && page < pages;
    const std::byte* first = exists ? head + page * page_bytes + place * key_bytes : missing;
    const int64_t step = exists ? key_bytes : 0;
    const int count = std::min(left, page_size - place);
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) *addresses++ = first + i * step;
    left -= count;
  }
}

}  // namespace tilewright::attention::simd
