#pragma once

#include <cstdint>

#include "core/problem.h"
#include "core/target.h"
#include "plan/call.h"
#include "plan/typed_config.h"
#include "templates/indexer/args.h"

namespace tilewright::indexer {

constexpr int kLargestHead = 576;
// Every plan takes a block table with room for this many keys, whatever its problem's lengths.
constexpr int64_t kKeysOfAnyPlan = 1 << 20;

// An `indexer` problem with every default resolved for a target.
struct Shape {
  Shape(const Problem& problem, const Target& target);

  bool writes_logits() const { return top == 0; }
  int row_bytes() const { return head_dim * size_of(dtype); }
  // In the cache, with its scale.
  int key_bytes() const { return row_bytes() + (is_fp8(dtype) ? size_of(DType::fp32) : 0); }
  int64_t tokens() const;
  int64_t longest_query() const;
  // The last rows of a sequence, which see more than `top` keys.
  int64_t scored_rows(size_t sequence) const;
  double mean_scored_keys(size_t sequence) const { return kv_lens[sequence] - (scored_rows(sequence) - 1) / 2.0; }
  // That a call's block table has room for, or with none its keys.
  int max_keys(const Sizes& sizes) const;
  // With no round yet.
  tw::indexer::Args args(const Call& call, const Sizes& sizes) const;

  int heads, head_dim, top, page;
  DType dtype, index_dtype;
  int align;
  bool has_table, compact;
  Problem::List q_lens, kv_lens;
  int64_t longest_kv;
};

// No kernel lists this. A self-check sets it, since its batch would fit one round.
struct SelfCheckConfig {
  TW_PARAMETER(round_rows, 0);
};

// Cuts a call's rows into rounds whose scores fit the workspace. That holds all the scores of the problem's own
// lengths, up to a budget, and at least one row of any call's.
class Rounds {
 public:
  Rounds(const Shape& shape, int64_t budget_bytes, const Params& params);

  // It never falls as a size grows.
  int64_t capacity(int64_t tokens, int max_keys) const;
  // The one that starts at this row.
  tw::indexer::Round round(const tw::indexer::Args& args, int first_row, float* scores) const;

 private:
  int64_t expected_pitch_, budget_, max_rows_;
};

// The problem with a few short sequences: one of more than `keys` keys, one of more than `tile_tokens` rows, one that
// outgrows `top`, and an empty one. It has a second pass over the heads if the problem does.
Problem self_check_problem(const Problem& problem, const Target& target, int pass_heads, int tile_tokens, int keys);

}  // namespace tilewright::indexer
