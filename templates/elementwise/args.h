#pragma once

#include "templates/common/types.h"

// The arguments of the small ops, for their templates and their CPU kernels. Each op's operands.h gives the meanings.
namespace tw {

// A thread works on this many adjacent values at a time.
constexpr int kRunLength = 8;
// Enough to fill any card several times. Blocks loop over further work, so no size meets a limit on the grid.
constexpr int kMostBlocks = 8192;

// The shared memory of block_reduce.h: a slot for each wave.
constexpr int kReductionBytes = 32 * 8;

// A tensor's address and leading strides, in elements. It is null where the problem has no such operand.
struct View {
  void* data;
  int64 strides[3];

  template <class T>
  constexpr T* at(int64 i0, int64 i1 = 0, int64 i2 = 0) const {
    return static_cast<T*>(data) + i0 * strides[0] + i1 * strides[1] + i2 * strides[2];
  }
};

struct RmsNormArgs {
  View x, weight, residual, out;
  int tokens, hidden;
  float epsilon;
};

struct ActivationArgs {
  View gate, up, out;
  int tokens, inter;
};

struct EmbeddingArgs {
  const int32* ids;
  View table, out;
  int tokens, hidden, table_rows;
};

struct RopeArgs {
  View q, k, v, cos_sin, k_cache, v_cache;
  const int32* positions;
  const int32* slots;
  const float* k_scale;
  const float* v_scale;
  int tokens, table_rows, pages, page;
  int heads;  // 0 if q is absent
  int kv_heads, head_dim, v_dim, rotary_dim;

  constexpr bool has_slot(int slot) const { return slot >= 0 && slot / page < pages; }
  constexpr bool has_position(int position) const { return position >= 0 && position < table_rows; }
};

struct SampleArgs {
  View logits;
  const float* temperatures;
  const int32* top_k;
  const float* top_p;
  const int64* seeds;
  const int32* positions;
  int32* tokens;
  float* logprobs;
  int rows, vocab;
};

// After the reduction's slots, a histogram of one byte.
constexpr int kSampleBins = 256;
constexpr int kSampleSharedBytes = kReductionBytes + kSampleBins * 4;

struct QuantizeArgs {
  View x, codes, scales;
  int m, k;
};

struct ConvertFp8Args {
  View codes, scales, out_codes, out_scales;
  int m, k;
  int block_rows, block;  // what one scale covers
};

}  // namespace tw
