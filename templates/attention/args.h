#pragma once

#include "templates/attention/split_kv/runs.h"
#include "templates/attention/variant.h"
#include "templates/common/arrival_counters.h"
#include "templates/common/bad_index.h"
#include "templates/common/divisor.h"
#include "templates/common/types.h"

// What the host and the attention templates agree on.
namespace tw::attention {

// [tokens, heads, values]. Strides count bytes.
struct HeadView {
  char* data;
  int64 token_stride, head_stride;

  constexpr char* row(int token, int head) const { return data + token * token_stride + head * head_stride; }
};

// [tokens, heads]; `data` may be null.
struct LseView {
  float* data;
  int64 token_stride;

  constexpr float* at(int token, int head) const { return data + token * token_stride + head; }
};

// [pages, page, kv_heads, values]. Strides count bytes. Packed keys are one page, and batched ones a page a sequence.
struct CacheView {
  const char* data;
  int64 page_stride, slot_stride, head_stride;
  HeadView new_rows;  // of the batch's own tokens, where the cache lacks them
};

// The entry of the first of those rows. A cache has no more pages than this, and then they hold one key.
constexpr int kFirstNewEntry = 1 << 30;

// Which tokens and keys each sequence has.
struct Batch {
  const int* q_starts;   // null if every sequence has `tokens_each`
  const int* kv_lens;    // with a block table or batched keys; null if those are all in use
  const int* kv_starts;  // with a list of slots or packed keys
  const void* index;     // the table or the list
  int64 table_stride;
  int index_entries;  // the width of the table, the length of the list, or the unpaged keys in a page
  int tokens, sequences, tokens_each;
  int q_len;  // the maximum of a sequence that Schedule::decode serves
};

// Which sequences a launch serves. The rows of a sequence and a KV head are its (token, head) pairs, cut into tiles.
enum class Schedule : int {
  decode,               // serves the sequences of up to `q_len` tokens, with split-KV
  ragged,               // serves every sequence
  ragged_except_decode  // leaves the sequences of up to `q_len` tokens to a `decode` launch
};

// A tile of rows, and its split of the keys.
struct WorkItem {
  int sequence = 0, kv_head = 0, row_tile = 0;
  int worker = 0;  // if it is split
  KvSplit split = {};
};

// Block FP8 output. The tiers write their rows to the workspace, with no gaps within a token.
struct QuantizedArgs {
  HeadView out;
  float* scales;  // [tokens, blocks]
  int64 token_stride, block_stride;
  ArrivalCounters counters;  // one for each ragged tile, unless tiles hold whole blocks
};

// Whether no block of a quantised output lies in two tiles.
constexpr bool holds_whole_blocks(int v_dim, int block, int group, int tile_rows) {
  return v_dim % block == 0 || (tile_rows * v_dim % block == 0 && group * v_dim % block == 0);
}

// Sparse attention. Each token has keys of its own, so no tile may hold rows of two: a token's heads are padded to
// whole tiles.
struct SparseArgs {
  const int* indices;  // [tokens, top]
  int64 token_stride;
  int top;
  Divisor token_rows;  // with the padding
};

struct AttentionArgs {
  HeadView q, out;
  LseView lse;
  CacheView k, v;
  Batch batch;
  SplitKvArgs split_kv;
  QuantizedArgs quantized;
  const float *sinks, *alibi, *k_scale, *v_scale;  // each may be null
  Divisor page, group;                             // the size of a page, and the query heads of a KV head (GQA)
  int pages, kv_heads;
  Mask mask;
  float softmax_scale, softcap;
  Schedule schedule;
  int row_tiles;   // decode: of one sequence; otherwise of the batch
  int work_items;  // if they are numbered
  int blocks, chiplets;
  BadIndexCounts* bad_indices;
  SparseArgs sparse;
  TokenMask token_mask;
  int64 alibi_stride;  // between sequences

  constexpr int heads() const { return kv_heads * group.value; }
  // What a token takes of the rows of a sequence and a KV head.
  constexpr const Divisor& token_rows(bool is_sparse) const { return is_sparse ? sparse.token_rows : group; }
};

// Ragged tiles are numbered so that the host needs no lengths: each sequence has room for one partial tile.
constexpr int first_ragged_tile(int sequence, int first_token, int token_rows, int tile_rows) {
  return first_token * token_rows / tile_rows + sequence;
}

// A card with several L2 caches deals its blocks out to them in turn. This gives each one `count` places that lie
// `stride` apart, and otherwise keeps their order.
constexpr int place_on_chiplets(const AttentionArgs& args, int block, int count, int stride) {
  if (args.chiplets == 1 || count == 1) return block;
  if (block >= args.blocks - args.blocks % (args.chiplets * count * stride)) return block;
  const int round = block / args.chiplets;
  const int owner = round / count * args.chiplets + block % args.chiplets;
  return (owner / stride * count + round % count) * stride + owner % stride;
}

// In both, blocks that read the same keys share a cache.
constexpr int work_item_on_chiplets(const AttentionArgs& args, int block) {
  return place_on_chiplets(args, block, args.schedule == Schedule::decode ? min(args.row_tiles, 8) : 4, args.kv_heads);
}
constexpr int worker_on_chiplets(const AttentionArgs& args, int block) {
  return place_on_chiplets(args, block, args.split_kv.sharers, 1);
}

constexpr int kMergeThreads = 64;

struct MergeArgs {
  HeadView a, b, out;
  LseView a_lse, b_lse, lse;
  int tokens, heads, v_dim;
};

constexpr int kPortableKeyRun = 8;
constexpr int portable_shared_bytes(int rows, int head_dim, int keys) {
  return keys * static_cast<int>(sizeof(char*)) +
         rows * (keys + round_up(head_dim, kPortableKeyRun)) * static_cast<int>(sizeof(float));
}

}  // namespace tw::attention
