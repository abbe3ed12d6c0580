#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/scratch.h"
#include "ops/attention/operands.h"
#include "ops/attention/shape.h"
#include "support/arithmetic.h"

// The unit of work of the simd kernel: a block of rows, each a (token, head) pair of one sequence. They
// share a KV head, or are all the rows of several adjacent ones. In sparse attention they are of one token, and the
// block's keys are numbered along `listed`.
namespace tilewright::attention::simd {

// Blocks hold a multiple of this many rows: two vectors of the widest instruction set.
constexpr int kRowUnit = 32;
// Tiles hold a multiple of this many keys, and padded heads of this many elements: whole vectors and register tiles.
constexpr int kKeyUnit = 48;
constexpr int kMaxTileKeys = 4 * kKeyUnit;
// Heads are padded to a multiple of this: two vectors of the widest instruction set.
constexpr int kHeadUnit = 32;

using tw::attention::RowVariant;
constexpr int kVariantWords = sizeof(RowVariant) / sizeof(float);
using VariantWords = std::array<float, kVariantWords>;

// What all the blocks of one launch share.
struct Job {
  const Shape& shape;
  const Call& call;
  Tensor k, v;  // as pages; with v_in_k, the same
  Tensor out;   // the call's, or the rows that are yet to be quantised
  tw::attention::Mask mask;
  tw::attention::TokenMask token_mask;
  float softmax_scale, softcap;
  const float *alibi, *k_scale;  // each may be null
  int64_t alibi_stride;
  float v_scale;
  int tile_keys;
  bool bf16_pairs;  // whether the row form multiplies Q and K with AVX512-BF16
};

struct Sequence {
  int64_t number;
  int64_t first_token;
  int q_len, kv_len;
  int64_t first_entry;  // in kSlots, or of packed keys
};

struct KeyRange {
  int first, end;

  bool empty() const { return first >= end; }
  KeyRange within(KeyRange other) const { return {std::max(first, other.first), std::min(end, other.end)}; }
};

struct Block {
  const Job& job;
  Sequence sequence;
  int kv_head, kv_heads;
  int64_t first_row;
  int head_rows;  // of each KV head
  int rows = kv_heads * head_rows;
  std::span<const int> listed = {};  // see read_list

  int64_t token(int row) const { return sequence.first_token + (first_row + row % head_rows) / job.shape.group(); }
  int head(int row) const {
    const int group = job.shape.group();
    return (kv_head + row / head_rows) * group + static_cast<int>((first_row + row % head_rows) % group);
  }
  int position(int row) const {
    return job.mask.first_position(sequence.q_len, sequence.kv_len) +
           static_cast<int>(token(row) - sequence.first_token);
  }

  // The keys that any of the rows from `first` to `last` sees.
  KeyRange visible(int first, int last) const {
    return job.shape.is_sparse() ? KeyRange{0, static_cast<int>(listed.size())} : unmasked(first, last);
  }
  // The positions that their masks let through.
  KeyRange unmasked(int first, int last) const {
    const KeyRange keys{job.mask.first_key(position(first)), job.mask.end_key(position(last), sequence.kv_len)};
    return keys.within({0, sequence.kv_len});
  }
};

// Lengths and indices are data, which launch cannot check, so these three don't trust them. Lengths are cut to what q
// and the index hold.
Sequence read_sequence(const Job& job, const Sizes& sizes, int64_t number);
// The positions in the list of the block's token that it sees, which this writes to `buffer`. None without `top`.
std::span<const int> read_list(const Block& block, int* buffer);
// Those of `keys` that a caller's mask may hide.
KeyRange new_keys(const Block& block, KeyRange keys);
// Gives no score to those of `keys` that the caller's mask hides from the row, and returns the largest that is left.
// The scores are `stride` apart.
float apply_token_mask(const Block& block, int row, KeyRange keys, float* scores, int64_t stride);
// Writes the address in `cache` (job.k or job.v) of each of `keys` of the first KV head, or `missing` if its page is
// outside the cache.
void locate_keys(const Block& block, const Tensor& cache, KeyRange keys, const std::byte** addresses,
                 const std::byte* missing = nullptr);

// A softmax over some of a row's keys: `sums` and `outputs` are weighted by exp(score - maximum). Before the first
// key, the maximum is -inf and the rest zero.
struct Partials {
  Partials(cpu::Scratch& scratch, const Shape& shape, int rows)
      : stride(round_up(shape.v_dim, kHeadUnit)),
        maxima(scratch.take<float>(rows)),
        sums(scratch.take<float>(rows)),
        outputs(scratch.take<float>(rows * stride)) {}

  int64_t stride;
  float *maxima, *sums, *outputs;
};

// One thread's memory, for blocks of up to `rows` rows.
struct BlockBuffers {
  BlockBuffers(cpu::Scratch& scratch, const Shape& shape, int rows, int tile_keys)
      : stride(round_up(std::max(shape.head_dim, shape.v_dim), kHeadUnit) + cpu::Scratch::kLineFloats),
        queries(scratch.take<float>(rows * stride)),
        tile(scratch.take<float>(std::max(tile_keys + kKeyUnit, rows) * stride)),
        scores(scratch.take<float>(rows * (tile_keys + kKeyUnit))),
        outputs(scratch.take<float>(rows * std::max<int64_t>(stride, round_up(shape.v_dim, kKeyUnit)))),
        variants(scratch.take<float>(kVariantWords * rows)),
        list(scratch.take<int>(shape.top)) {}

  int64_t stride;  // of rows that lie along the head, with room for a register tile to overhang the head
  float* queries;
  float* tile;  // upcast keys, and then their values; or in the row form, zeros for each KV head
  float* scores;
  float* outputs;
  float* variants;
  int* list;
};

// Both fill `partials` from `keys`, which are some of those that the block sees.
using Attend = void (*)(const Block&, KeyRange keys, const BlockBuffers&, const Partials& partials);
// A few rows at a time, with lanes along the head. Tiles lie at fixed positions, so a row's bits depend on nothing but
// its keys.
Attend attend_by_rows();
// With lanes along the rows, which needs many of them, of one KV head.
Attend attend_by_panels();

// Adds `other` into `partials`.
void merge_partials(const Block& block, const Partials& other, const Partials& partials);
// Adds the sinks, and writes out and lse.
void write_block(const Block& block, const Partials& partials);
// From job.out into the call's. A scale may cover the heads of several blocks, so they must all have been written.
void quantize_token(const Job& job, int64_t token);

}  // namespace tilewright::attention::simd
