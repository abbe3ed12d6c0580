#include "ops/indexer/shape.h"

#include <algorithm>
#include <numeric>

#include "ops/indexer/operands.h"
#include "ops/small/kernels.h"
#include "plan/signature.h"
#include "support/arithmetic.h"

namespace tilewright::indexer {
namespace {

int64_t pitch_for(int64_t keys) { return round_up(keys, tw::kRunLength); }

}  // namespace

Shape::Shape(const Problem& problem, const Target& target)
    : heads(static_cast<int>(problem.integer("heads"))),
      head_dim(static_cast<int>(problem.integer("head_dim"))),
      top(static_cast<int>(problem.integer("top"))),
      page(static_cast<int>(problem.integer("page"))),
      dtype(dtype_of(problem, "dtype", target)),
      index_dtype(dtype_of(problem, "index_dtype", target)),
      align(alignment_for(problem, {row_bytes()}, size_of(dtype))),
      has_table(problem.word("index") == "table"),
      compact(problem.flag("compact")),
      q_lens(problem.list("q_lens")),
      kv_lens(problem.list("kv_lens")),
      longest_kv(std::ranges::max(kv_lens)) {}

int64_t Shape::tokens() const { return std::reduce(q_lens.begin(), q_lens.end()); }
int64_t Shape::longest_query() const { return std::ranges::max(q_lens); }

int64_t Shape::scored_rows(size_t sequence) const {
  return std::clamp<int64_t>(kv_lens[sequence] - top, 0, q_lens[sequence]);
}

int Shape::max_keys(const Sizes& sizes) const {
  return static_cast<int>(std::min(sizes[has_table ? kEntries : kPages] * page, kLargestSize));
}

tw::indexer::Args Shape::args(const Call& call, const Sizes& sizes) const {
  using small::view_of;
  return {.q = view_of(call, kQ),
          .weights = view_of(call, kWeights),
          .k = view_of(call, kK),
          .k_scales = view_of(call, kKScales),
          .indices = view_of(call, kIndices),
          .block_table = view_of(call, kBlockTable),
          .logits = view_of(call, kLogits),
          .q_starts = call.data<int>(kQStarts),
          .kv_lens = call.data<int>(kKvLens),
          .key_starts = call.data<int>(kKeyStarts),
          .key_ends = call.data<int>(kKeyEnds),
          .page = tw::Divisor::of(page),
          .tokens = static_cast<int>(sizes[kTokens]),
          .sequences = has_table ? static_cast<int>(sizes[kSequences]) : 1,
          .pages = static_cast<int>(sizes[kPages]),
          .heads = heads,
          .top = top,
          .max_keys = max_keys(sizes),
          .columns = writes_logits() ? static_cast<int>(std::min(sizes[kColumns], kLargestSize)) : 0,
          .compact = compact,
          .bad_indices = call.bad_indices};
}

Rounds::Rounds(const Shape& shape, int64_t budget_bytes, const Params& params)
    : expected_pitch_(pitch_for(round_up(shape.longest_kv, shape.page))),
      budget_(budget_bytes / size_of(DType::fp32)),
      max_rows_(config_from<SelfCheckConfig>(params).round_rows) {
  if (max_rows_ == 0) max_rows_ = kLargestSize;
}

int64_t Rounds::capacity(int64_t tokens, int max_keys) const {
  return std::max({pitch_for(max_keys), kKeysOfAnyPlan, std::min(budget_, tokens * expected_pitch_)});
}

tw::indexer::Round Rounds::round(const tw::indexer::Args& args, int first_row, float* scores) const {
  const int left = args.tokens - first_row;
  if (args.top == 0 || args.max_keys <= args.top) return {first_row, left, 0, scores};
  const int64_t pitch = pitch_for(args.max_keys);
  const int64_t rows = std::min({int64_t{left}, max_rows_, capacity(args.tokens, args.max_keys) / pitch});
  return {first_row, static_cast<int>(rows), static_cast<int>(pitch), scores};
}

Problem self_check_problem(const Problem& problem, const Target& target, int pass_heads, int tile_tokens, int keys) {
  // Only a score near the cut shows, so much of a row is chosen.
  const int64_t top = std::min(keys / 4, 100) + 1;
  constexpr int kLargePage = 48;
  const Shape shape(problem, target);
  const Problem small = problem.with("heads", int64_t{std::min(shape.heads, pass_heads + 3)})
                            .with("page", int64_t{std::min(shape.page, kLargePage)});
  if (!shape.has_table) {
    return small.with("q_lens", Problem::List{tile_tokens + 3}).with("kv_lens", Problem::List{keys + tile_tokens + 7});
  }
  return small.with("top", shape.writes_logits() ? 0 : top)
      .with("q_lens", Problem::List{1, 2, tile_tokens + 2, 3})
      .with("kv_lens", Problem::List{keys + 7, 0, 2 * top + tile_tokens, top + 1});
}

}  // namespace tilewright::indexer
