#include "ops/attention/shape.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "ops/attention/operands.h"
#include "plan/signature.h"
#include "support/error.h"

namespace tilewright::attention {
namespace {

constexpr int kUnpagedRun = 256;

bool is_decode_problem(const Problem& problem) { return problem.op() == "decode"; }
int small_integer(const Problem& problem, std::string_view key) { return static_cast<int>(problem.integer(key)); }

}  // namespace

KeyIndex key_index_of(const Problem& problem) {
  using enum KeyIndex;
  const std::string_view word = problem.word("index");
  return word == "table"     ? table
         : word == "slots"   ? slots
         : word == "packed"  ? packed
         : word == "batched" ? batched
                             : dense;
}

tw::attention::Mask mask_of(const Problem& problem) {
  const int right = small_integer(problem, "window_right");
  return {.later_keys = problem.flag("causal") || right != 0 ? right : tw::attention::Mask::kAllLaterKeys,
          .prefix = problem.flag("prefix"),
          .overhang = problem.flag("overhang"),
          .window = small_integer(problem, "window"),
          .chunk = small_integer(problem, "chunk")};
}

tw::attention::TokenMask token_mask_of(const Call& call) {
  const Tensor* mask = call.operands[kMask];
  if (mask == nullptr) return {};
  return {mask->as<uint8_t>(), call.data<int>(kMaskStarts), mask->strides[0],
          static_cast<int>(mask->shape[mask->rank - 1])};
}

int64_t alibi_stride_of(const Call& call) {
  const Tensor* slopes = call.operands[kAlibi];
  return slopes != nullptr && slopes->rank == 2 ? slopes->strides[0] : 0;
}

Tensor Shape::as_pages(const Tensor& cache) const {
  if (cache.rank == kMaxRank) return cache;
  const auto& [shape, strides] = std::tie(cache.shape, cache.strides);
  if (new_keys) {
    return {cache.data,
            cache.dtype,
            kMaxRank,
            {shape[0], 1, shape[1], shape[2]},
            {strides[0], strides[0], strides[1], strides[2]}};
  }
  return {
      cache.data, cache.dtype, kMaxRank, {1, shape[0], shape[1], shape[2]}, {0, strides[0], strides[1], strides[2]}};
}

Shape::Shape(const Problem& problem, const Target& target)
    : heads(small_integer(problem, "heads")),
      kv_heads(small_integer(problem, "kv_heads")),
      head_dim(small_integer(problem, "head_dim")),
      v_dim(small_integer(problem, "v_dim")),
      index(key_index_of(problem)),
      new_keys(problem.flag("new_keys")),
      page(is_unpaged() ? kUnpagedRun
           : new_keys   ? 1
                        : small_integer(problem, "page")),
      dtype(dtype_of(problem, "dtype", target)),
      kv_dtype(dtype_of(problem, "kv_dtype", target)),
      out_dtype(dtype_of(problem, "out_dtype", target)),
      index_dtype(dtype_of(problem, "index_dtype", target)),
      block(small_integer(problem, "block")),
      pow2(problem.flag("pow2")),
      window(small_integer(problem, "window")),
      later_keys(mask_of(problem).later_keys),
      chunk(small_integer(problem, "chunk")),
      top(small_integer(problem, "top")),
      softcap(static_cast<float>(problem.real("softcap"))),
      sinks(problem.flag("sinks")),
      alibi(problem.flag("alibi")),
      prefix(problem.flag("prefix")),
      overhang(problem.flag("overhang")),
      token_mask(problem.flag("mask")),
      ragged_mask(problem.flag("ragged_mask")),
      v_in_k(problem.flag("v_in_k")),
      lse(problem.flag("lse")),
      deterministic(problem.flag("deterministic")),
      align(alignment_for(problem, {head_dim * size_of(kv_dtype), v_in_k ? 0 : v_dim * size_of(kv_dtype)},
                          size_of(kv_dtype))),
      decode_q_len(is_decode_problem(problem) ? small_integer(problem, "q_len") : 0),
      kv_lens(problem.list("kv_lens")) {
  q_lens = is_decode() ? std::vector<int64_t>(kv_lens.size(), decode_q_len) : problem.list("q_lens");
}

int64_t Shape::tokens() const { return std::reduce(q_lens.begin(), q_lens.end()); }
int64_t Shape::longest_query() const { return std::ranges::max(q_lens); }
int64_t Shape::longest_kv() const { return std::ranges::max(kv_lens); }

float Shape::softmax_scale(const Call& call) const {
  const float given = call.scalars[kSoftmaxScale];
  return given != 0 ? given : 1 / std::sqrt(static_cast<float>(head_dim));
}

int Shape::tokens_each(const Sizes& sizes) const {
  if ((!is_decode() && index != KeyIndex::dense) || sizes[kSequences] == 0) return 0;
  if (sizes[kTokens] % sizes[kSequences] != 0) {
    fail(ErrorKind::invalid_input,
         "attention: with index=dense, the {} tokens of q must divide among the {} sequences of k", sizes[kTokens],
         sizes[kSequences]);
  }
  return static_cast<int>(sizes[kTokens] / sizes[kSequences]);
}

Problem self_check_problem(const Problem& problem, const Target& target, int rows, int keys) {
  // More heads in a group would reach no other code. Of a large page, only the powers of two that divide it matter.
  constexpr int kLargeGroup = 65;
  constexpr int kLargePage = 48, kMaxTileKeys = 128;
  const Shape shape(problem, target);
  const int divisor = std::gcd(shape.page, kMaxTileKeys);
  const int page = shape.page <= kLargePage ? shape.page : 3 * divisor <= kLargePage ? 3 * divisor : divisor;
  const int64_t group = std::min(shape.group(), std::max(rows + 1, kLargeGroup));
  const int64_t kv_heads = shape.kv_heads > 1 && group <= 16 ? 2 : 1;
  const Problem small = problem.with("heads", group * kv_heads)
                            .with("kv_heads", kv_heads)
                            .with("page", shape.is_unpaged() || shape.new_keys ? problem.integer("page") : page)
                            // Batched keys have the same binaries, and ragged edges.
                            .with("index", shape.index == KeyIndex::dense ? "batched" : problem.word("index"))
                            .with("top", int64_t{shape.is_sparse() ? keys + 3 : 0})
                            .with("align", int64_t{shape.align});
  const int64_t long_query = shape.is_sparse() ? kSparseSelfCheckTokens : rows / group + 2;
  const int64_t long_kv = keys + 7;
  if (shape.is_decode()) {
    const int64_t q_len = std::min<int64_t>(shape.decode_q_len, long_query);
    return small.with("q_len", q_len).with("kv_lens", Problem::List{long_kv + q_len, 0, q_len + 2});
  }
  return small.with("q_lens", Problem::List{1, 2, long_query, 2})
      .with("kv_lens", Problem::List{long_kv, 0, std::max(long_query + 21, long_kv / 2), 3});
}

}  // namespace tilewright::attention
