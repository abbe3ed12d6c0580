#include "plan/op.h"

#include <algorithm>
#include <limits>

#include "ops/common/ragged_batch.h"
#include "ops/indexer/kernels.h"
#include "ops/indexer/operands.h"
#include "ops/indexer/reference.h"
#include "ops/indexer/shape.h"
#include "plan/index_values.h"
#include "plan/known_keys.h"
#include "support/arithmetic.h"

namespace tilewright::indexer {
namespace {

constexpr int64_t kMaxHeads = 4096;
constexpr int64_t kLargestTop = 1 << 24;

ProblemSchema indexer_schema() {
  return {"indexer",
          {size_key("heads", 1, {}, kMaxHeads), size_key("head_dim", 1, {}, kLargestHead),
           size_key("top", 0, {}, kLargestTop), size_key("page", 1, "64"),
           word_key("dtype", "fp8", {"fp8", "e4m3fn", "e4m3fnuz", "bf16", "fp16"}),
           word_key("index_dtype", "int32", {"int32", "int64"}), word_key("index", "table", {"table", "none"}),
           flag_key("compact"), align_key(), flag_key("deterministic"), list_key("q_lens"), list_key("kv_lens")}};
}

// ScoreWork::span_of_ranges is the GPU's twin.
void validate_ranges(const IndexReader& reader) {
  constexpr int64_t kAny = std::numeric_limits<int32_t>::min();
  const Sizes& sizes = reader.sizes;
  const int64_t page = reader.call[kK].shape[1];
  const auto ends = reader.read(kKeyEnds);
  if (reader.call.operands[kBlockTable] == nullptr) {
    const auto starts = reader.read(kKeyStarts);
    const int64_t keys = std::min(sizes[kPages] * page, kLargestSize);
    const bool compact = reader.problem.flag("compact");
    for (int64_t row = 0; row < sizes[kTokens]; ++row) {
      const int64_t first = starts.at(row, 0, keys);
      ends.at(row, kAny, std::min(keys, sizes[kColumns] + (compact ? first : 0)));
    }
    return;
  }
  const auto q_starts = reader.read(kQStarts), table = reader.read(kBlockTable);
  const int64_t room = std::min({sizes[kEntries] * page, sizes[kColumns], kLargestSize});
  for (int64_t i = 0; i < sizes[kSequences]; ++i) {
    const int64_t first = q_starts.at(i, 0, sizes[kTokens]), end = q_starts.at(i + 1, first, sizes[kTokens]);
    int64_t keys = 0;
    for (int64_t row = first; row < end; ++row) keys = std::max(keys, ends.at(row, kAny, room));
    for (int64_t entry = 0; entry * page < keys; ++entry) table.at(i, entry, 0, sizes[kPages] - 1);
  }
}

class Indexer final : public Op {
 public:
  Indexer() : Op(indexer_schema(), indexer::declaration(), {&matrix_kernel(), &portable_kernel(), &simd_kernel()}) {}

  void validate(const Problem& problem) const override {
    const Shape shape(problem, Target{});
    if (shape.q_lens.size() != shape.kv_lens.size()) {
      problem.refuse(
          fmt::format("q_lens has {} sequences but kv_lens has {}", shape.q_lens.size(), shape.kv_lens.size()));
    }
    if (!shape.has_table && (!shape.writes_logits() || shape.q_lens.size() != 1)) {
      problem.refuse("index=none needs top=0 and one sequence");
    }
    if (shape.compact && shape.has_table) problem.refuse("compact=1 needs index=none");
    for (int64_t i = 0; i < std::ssize(shape.q_lens); ++i) {
      refuse_missing_keys(problem, i, shape.q_lens[i], shape.kv_lens[i]);
    }
    if (shape.tokens() > kLargestSize) {
      problem.refuse(fmt::format("q_lens has {} tokens; the limit is {}", shape.tokens(), kLargestSize));
    }
  }

  int alignment(const Problem& problem, const Target& target) const override { return Shape(problem, target).align; }

  int64_t extent(const Problem& problem, std::string_view name) const override {
    if (name == "tokens") return Shape(problem, Target{}).tokens();
    if (name == "sequences") return std::ssize(problem.list("kv_lens"));
    if (name != "entries") return Op::extent(problem, name);
    // A row of scores must fit the workspace.
    return ceil_div(std::max(std::ranges::max(problem.list("kv_lens")), kKeysOfAnyPlan), problem.integer("page"));
  }

  void derive_keys(KnownKeys& keys) const override {
    if (keys.text("index") == "none") {
      keys.learn("kv_len", std::min(keys.integer("pages") * keys.integer("page"), kLargestSize));
    }
    derive_lengths(keys, keys.integer("page"), true);
  }

  // TopKKernel::check_lengths and ScoreWork::check_pages are the GPU's twins.
  void validate_indices(const IndexReader& reader) const override {
    if (reader.call.operands[kLogits] != nullptr) return validate_ranges(reader);
    const Sizes& sizes = reader.sizes;
    const int64_t page = reader.call[kK].shape[1];
    const auto q_starts = reader.read(kQStarts), kv_lens = reader.read(kKvLens), table = reader.read(kBlockTable);
    for (int64_t i = 0; i < sizes[kSequences]; ++i) {
      const int64_t first = q_starts.at(i, 0, sizes[kTokens]);
      const int64_t q_len = q_starts.at(i + 1, first, sizes[kTokens]) - first;
      if (q_len == 0) continue;
      const int64_t kv_len = kv_lens.at(i, 0, std::min(sizes[kEntries] * page, kLargestSize));
      refuse_missing_keys(reader.problem, i, q_len, kv_len);
      for (int64_t entry = 0; entry * page < kv_len; ++entry) table.at(i, entry, 0, sizes[kPages] - 1);
    }
  }

  Problem resized(const Problem& problem, int64_t size) const override {
    Shape shape(problem, Target{});
    keep_first_tokens(size, shape.q_lens, shape.kv_lens);
    return problem.with("q_lens", shape.q_lens).with("kv_lens", shape.kv_lens);
  }

  LookupKey lookup_key(const Problem& problem, const Target& target) const override {
    const Shape shape(problem, target);
    return {fmt::format("{} {} align={}{}", name_of(shape.dtype), shape.head_dim, shape.align,
                        shape.writes_logits() ? " logits" : ""),
            {{shape.heads, 2},
             {next_power_of_two(shape.tokens()), 1},
             {next_power_of_two(shape.longest_query()), 1},
             {next_power_of_two(shape.longest_kv), 0.5},
             {std::max(shape.top, 1), 0.25},
             {shape.page, 0.25}}};
  }

  Work work(const Problem& problem, const Target& target) const override {
    const Shape shape(problem, target);
    double scores = 0, keys = 0, rows = 0;
    for (size_t i = 0; i < shape.q_lens.size(); ++i) {
      if (shape.scored_rows(i) == 0) continue;
      scores += shape.scored_rows(i) * shape.mean_scored_keys(i);
      keys += shape.kv_lens[i];
      rows += shape.scored_rows(i);
    }
    const double key_bytes = keys * shape.key_bytes();
    const double row_bytes = rows * shape.heads * (shape.row_bytes() + sizeof(float));
    const double out_bytes = shape.writes_logits() ? scores * sizeof(float)
                                                   : static_cast<double>(shape.tokens()) * shape.top * sizeof(int32_t);
    return {2 * scores * shape.heads * shape.head_dim, key_bytes + row_bytes + out_bytes, shape.dtype,
            is_fp8(shape.dtype) ? std::vector<int>{kK, kKScales} : std::vector<int>{kK}, key_bytes};
  }

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    return make_inputs(Shape(problem, target), signature(problem, target), seed);
  }

  Verdict verify(const Problem& problem, const TestCase& before, const TestCase& after,
                 Coverage coverage) const override {
    return compare_with_reference(Shape(problem, Target{}), before, after, coverage);
  }
};

}  // namespace

const Op& op() { return the_op<Indexer>(); }

}  // namespace tilewright::indexer
