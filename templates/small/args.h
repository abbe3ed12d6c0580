#pragma once

#include "templates/common/bad_index.h"
#include "templates/common/types.h"

// The arguments of the small ops, for their templates and their CPU kernels. Each op's operands.h gives the meanings.
namespace tw {

// A thread works on this many adjacent values at a time.
constexpr int kRunLength = 8;
// Enough to fill any card several times. Blocks loop over further work, so no size meets a limit on the grid.
constexpr int kMaxBlocks = 8192;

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
  int heads = 1;  // rows of each token
};

struct ScaleAddArgs {
  View x, scales, y, out;
  const int32* scale_ids;
  int tokens, hidden, scale_rows;
  int heads;  // rows of each token
  BadIndexCounts* bad_indices;

  constexpr bool has_bad_id(int64 token) const {
    return scale_ids != nullptr && (scale_ids[token] < 0 || scale_ids[token] >= scale_rows);
  }
  constexpr float scale_of(int64 token) const {
    if (scales.data == nullptr || has_bad_id(token)) return 1;
    return *scales.at<float>(scale_ids == nullptr ? token : scale_ids[token]);
  }
};

struct ActivationArgs {
  View gate, up, out;
  int tokens, inter;
};

struct EmbeddingArgs {
  const int32* ids;
  View table, out;
  int tokens, hidden, table_rows;
  BadIndexCounts* bad_indices;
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
  BadIndexCounts* bad_indices;

  constexpr bool has_slot(int slot) const { return slot >= 0 && slot / page < pages; }
  constexpr bool has_position(int position) const { return position >= 0 && position < table_rows; }
};

constexpr uint32 kFractionBits = 0x7fffff;  // of a float

// The code of a block's largest magnitude. That of e4m3fnuz stops short of its maximum, 240, as vLLM's and SGLang's
// does; both formats then have the same steps.
template <class Code>
constexpr float kLargestCode = kSame<Code, e4m3fn> ? 448.0F : 224.0F;

// How a block's largest magnitude becomes its scale.
struct ScaleRule {
  float min_magnitude = 0;
  bool power_of_two = false;  // rounds the scale up to one
};

struct QuantizeArgs {
  View x, codes, scales;
  int m, k;
  ScaleRule rule;
};

struct ConvertFp8Args {
  View codes, scales, out_codes, out_scales;
  int m, k;
  int block_rows, block;  // what one scale covers
};

}  // namespace tw
