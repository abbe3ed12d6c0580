#pragma once

#include "templates/attention/mask.h"
#include "templates/common/bad_index.h"
#include "templates/common/divisor.h"
#include "templates/common/types.h"

// What the host and the attention templates agree on.
namespace tw {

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
  int q_len;  // the most tokens in a sequence that kUniform serves
};

// How work items are numbered. The rows of a sequence and a KV head are its (token, head) pairs, cut into tiles.
enum Schedule : int {
  kUniform,           // serves the sequences of up to `q_len` tokens, and may split their keys
  kRagged,            // serves every sequence
  kRaggedExceptShort  // leaves the sequences of up to `q_len` tokens to a kUniform launch
};

// A share of one sequence's keys. A sequence's pieces have adjacent numbers.
struct alignas(16) Piece {
  int sequence;
  int first, count;  // of the sequence's pieces; a count of 0 marks a piece that is not in use
};

// How kUniform cuts sequences into pieces, and where those that are not whole leave their results.
struct Splits {
  Piece* plan;     // written by PlanSplits; if null, each sequence has room for `most` pieces
  int pieces;      // in use or not
  int shares;      // the plan cuts the batch's keys into about this many equal parts
  int max_splits;  // for one sequence
  int min_keys;    // in a piece that is not whole
  float* values;   // [pieces, q_len, heads, v_dim]; a plan puts whole sequences last, and they need no room
  float* lses;     // [pieces, q_len, heads]
};

// A sequence gets a piece for each share of the keys that it has, and one more for a remainder of three quarters.
constexpr int pieces_for(int64 keys, int64 all_keys, int shares) {
  return static_cast<int>((4 * keys * shares + all_keys) / (4 * all_keys));
}
// So a sequence that is split has at most 2 pieces for each 7/4 shares.
constexpr int64 max_split_pieces(int64 shares) { return shares * 8 / 7; }

constexpr int kPlanThreads = 256;
constexpr int kPlanSharedBytes = 2 * kPlanThreads * static_cast<int>(sizeof(int64));
constexpr int kMergeSplitsThreads = 256;

struct AttentionArgs {
  HeadView q, out;
  LseView lse;
  CacheView k, v;
  Batch batch;
  Splits splits;
  const float *sinks, *alibi, *k_scale, *v_scale;  // each may be null
  Divisor page, group;
  int pages, kv_heads;
  Mask mask;
  float softmax_scale, softcap;
  Schedule schedule;
  int row_tiles;  // kUniform: of one sequence; otherwise of the batch
  int chiplets;
  BadIndexCounts* bad_indices;

  constexpr int heads() const { return kv_heads * group.value; }
  // Where a piece leaves one row's results.
  constexpr int64 partial_row(int piece, int token, int head) const {
    return (int64{piece} * batch.q_len + token) * heads() + head;
  }
};

// Ragged tiles are numbered so that the host needs no lengths: each sequence has room for one partial tile.
constexpr int first_ragged_tile(int sequence, int first_token, int group, int tile_rows) {
  return first_token * group / tile_rows + sequence;
}

// A card with several L2 caches deals its blocks out to them in turn. This gives each one runs of work items that read
// the same keys, and otherwise keeps their order, which puts the longest first.
constexpr int work_item_on_chiplets(const AttentionArgs& args, int block, int chiplets) {
  const int run = args.schedule == kUniform ? min(args.row_tiles, 8) : 4;
  const int items = args.row_tiles * args.kv_heads * (args.schedule == kUniform ? args.splits.pieces : 1);
  if (run == 1 || block >= items - items % (chiplets * run * args.kv_heads)) return block;
  const int turn = block / chiplets;
  const int owner = turn / run * chiplets + block % chiplets;
  return (owner / args.kv_heads * run + turn % run) * args.kv_heads + owner % args.kv_heads;
}

constexpr int kMergeThreads = 64;

struct MergeArgs {
  HeadView a, b, out;
  LseView a_lse, b_lse, lse;
  int tokens, heads, v_dim;
};

template <int Rows, int HeadDim, int Keys>
struct PortableAttentionShared {
  const char* v_rows[Keys];
  float weights[Keys][Rows];
  float queries[Rows][HeadDim];
};

constexpr int kPortableAttentionRun = 8;

constexpr int portable_attention_shared_bytes(int rows, int head_dim, int keys) {
  return keys * static_cast<int>(sizeof(char*)) +
         rows * (keys + round_up(head_dim, kPortableAttentionRun)) * static_cast<int>(sizeof(float));
}

}  // namespace tw
