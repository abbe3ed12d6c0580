#pragma once

#include "templates/attention/variant.h"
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

// [pages, page, kv_heads, values]. Strides count bytes.
struct CacheView {
  const char* data;
  int64 page_stride, slot_stride, head_stride;
};

// Which tokens and keys each sequence has.
struct Batch {
  const int* q_starts;   // null if every sequence has `q_len` tokens
  const int* kv_lens;    // with a block table
  const int* kv_starts;  // with a list of slots
  const void* index;     // the table or the list
  int64 table_stride;
  int index_entries;  // the width of the table, or the length of the list
  int tokens, sequences;
  int q_len;  // the maximum of a sequence that Schedule::decode serves
};

// How work items are numbered. The rows of a sequence and a KV head are its (token, head) pairs, cut into tiles.
enum class Schedule : int {
  decode,               // serves the sequences of up to `q_len` tokens, with split-KV
  ragged,               // serves every sequence
  ragged_except_decode  // leaves the sequences of up to `q_len` tokens to a `decode` launch
};

// A part of one sequence's keys. A sequence's splits have adjacent numbers.
struct alignas(16) KvSplit {
  int sequence;
  int first, count;  // of the sequence's splits; a count of 0 marks a split that is not in use
};

// How `decode` cuts sequences into splits. A sequence with only one writes straight to `out`.
struct SplitKvArgs {
  KvSplit* plan;      // written by PlanSplits; if null, each sequence has room for `max_per_sequence`
  int splits;         // in use or not
  int target_splits;  // the plan cuts the batch's keys into about this many equal parts
  int max_per_sequence;
  int min_keys;        // in each of a sequence's splits, if it has several
  float* partial_out;  // [splits, q_len, heads, v_dim]; a plan puts whole sequences last, and they need no room
  float* partial_lse;  // [splits, q_len, heads]
};

// A sequence gets a split for each equal part of the keys that it has, and one more for a remainder of three quarters.
constexpr int splits_for(int64 keys, int64 all_keys, int target_splits) {
  return static_cast<int>((4 * keys * target_splits + all_keys) / (4 * all_keys));
}
// So a sequence with several has at most 2 for each 7/4 parts.
constexpr int64 max_partial_splits(int64 target_splits) { return target_splits * 8 / 7; }

constexpr int kPlanThreads = 256;
constexpr int kPlanSharedBytes = 2 * kPlanThreads * static_cast<int>(sizeof(int64));
constexpr int kMergeSplitsThreads = 256;

struct AttentionArgs {
  HeadView q, out;
  LseView lse;
  CacheView k, v;
  Batch batch;
  SplitKvArgs split_kv;
  const float *sinks, *alibi, *k_scale, *v_scale;  // each may be null
  Divisor page, group;                             // the size of a page, and the query heads of a KV head (GQA)
  int pages, kv_heads;
  Mask mask;
  float softmax_scale, softcap;
  Schedule schedule;
  int row_tiles;  // decode: of one sequence; otherwise of the batch
  int chiplets;
  BadIndexCounts* bad_indices;

  constexpr int heads() const { return kv_heads * group.value; }
  // Where a split leaves one row's results.
  constexpr int64 partial_row(int split, int token, int head) const {
    return (int64{split} * batch.q_len + token) * heads() + head;
  }
};

// Ragged tiles are numbered so that the host needs no lengths: each sequence has room for one partial tile.
constexpr int first_ragged_tile(int sequence, int first_token, int group, int tile_rows) {
  return first_token * group / tile_rows + sequence;
}

// A card with several L2 caches deals its blocks out to them in turn. This gives each one runs of work items that read
// the same keys, and otherwise keeps their order, which puts the longest first.
constexpr int work_item_on_chiplets(const AttentionArgs& args, int block, int chiplets) {
  const int run = args.schedule == Schedule::decode ? min(args.row_tiles, 8) : 4;
  const int items = args.row_tiles * args.kv_heads * (args.schedule == Schedule::decode ? args.split_kv.splits : 1);
  if (run == 1 || block >= items - items % (chiplets * run * args.kv_heads)) return block;
  const int round = block / chiplets;
  const int owner = round / run * chiplets + block % chiplets;
  return (owner / args.kv_heads * run + round % run) * args.kv_heads + owner % args.kv_heads;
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
