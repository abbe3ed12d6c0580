#include <algorithm>
#include <cmath>

#include "ops/common/quantized_output.h"
#include "ops/small/indexer_inputs/operands.h"
#include "ops/small/indexer_inputs/reference.h"
#include "ops/small/indexer_inputs/simd.h"
#include "ops/small/small_op.h"
#include "plan/index_values.h"

namespace tilewright::indexer_inputs {
namespace {

using namespace small;
using tw::indexer_inputs::Args;

constexpr int64_t kMaxHeads = 4096;

struct Shape {
  Shape(const Problem& problem, const Target& target)
      : format{.head_dim = static_cast<int>(problem.integer("head_dim")),
               .rotary_dim = static_cast<int>(problem.integer("rotary_dim")),
               .adjacent = problem.word("pairs") == "adjacent",
               .dtype = dtype_of(problem, "dtype", target),
               .weights_dtype = dtype_of(problem, "weights_dtype", target),
               .table_dtype = dtype_of(problem, "table_dtype", target),
               .out_dtype = dtype_of(problem, "out_dtype", target)},
        heads(problem.integer("heads")),
        page(problem.integer("page")),
        pow2(problem.flag("pow2")) {}

  static Problem self_check_problem(const Problem& problem) {
    const auto at_most = [&](std::string_view key, int64_t limit) { return std::min(problem.integer(key), limit); };
    return problem.with("tokens", 7).with("heads", at_most("heads", 4)).with("page", at_most("page", 3));
  }

  Args args(const Call& call, const Sizes& sizes) const {
    const float scale = call.scalars[kScale];
    return {.q = view_of(call, kQ),
            .k = view_of(call, kK),
            .weights = view_of(call, kWeights),
            .cos_sin = view_of(call, kCosSin),
            .q_out = view_of(call, kQOut),
            .weights_out = view_of(call, kWeightsOut),
            .k_cache = view_of(call, kKCache),
            .k_scales = view_of(call, kKScales),
            .k_norm = call.data<const float>(kKNorm),
            .k_bias = call.data<const float>(kKBias),
            .positions = call.data<const int32_t>(kPositions),
            .slots = call.data<const int32_t>(kSlots),
            .epsilon = call.scalars[kEpsilon],
            .scale = scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(heads * format.head_dim)),
            .rule = {.power_of_two = pow2},
            .tokens = static_cast<int>(sizes[kTokens]),
            .table_rows = static_cast<int>(sizes[kTableRows]),
            .pages = static_cast<int>(sizes[kPages]),
            .page = page,
            .token_rows = tw::Divisor::of(heads + 1),
            .bad_indices = call.bad_indices};
  }

  KernelSource source() const {
    Spec spec;
    spec.type("T", format.dtype).type("Weight", format.weights_dtype).type("Out", format.out_dtype);
    spec.type("Table", format.table_dtype)
        .integer("kHeadDim", format.head_dim)
        .integer("kRotaryDim", format.rotary_dim);
    return {.spec = spec.flag("kAdjacent", format.adjacent), .threads = kThreads};
  }

  int64_t items(const Args& args) const {
    return ceil_div(int64_t{args.rows()} * tw::indexer_inputs::lanes_for(format.head_dim), kThreads);
  }
  void run_on_cpu(const Args& args, int threads) const { cpu::prepare_indexer_inputs(args, format, threads); }

  RowFormat format;
  int heads, page;
  bool pow2;
  int align = 0;  // no operand needs more than its element's
};

ProblemSchema inputs_schema() {
  return {"indexer_inputs",
          {size_key("tokens", 0), size_key("heads", 1, {}, kMaxHeads), size_key("head_dim", 1, {}, kLargestHead),
           size_key("rotary_dim", 0, "=head_dim", kLargestHead), word_key("pairs", "halves", {"halves", "adjacent"}),
           size_key("page", 1, "64"), half_type_key(), word_key("weights_dtype", "=dtype", {"bf16", "fp16", "fp32"}),
           word_key("out_dtype", "fp8", {"fp8", "e4m3fn", "e4m3fnuz", "bf16", "fp16"}), pow2_key(),
           word_key("table_dtype", "fp32", {"fp32", "bf16", "fp16"})}};
}

class IndexerInputs final : public ShapeOp<Shape> {
 public:
  IndexerInputs() : ShapeOp(inputs_schema(), indexer_inputs::declaration()) {}

  void validate(const Problem& problem) const override {
    const Shape shape(problem, Target{});
    const RowFormat& format = shape.format;
    if (format.rotary_dim > format.head_dim) {
      problem.refuse(
          fmt::format("rotary_dim is {}, which is more than head_dim, {}", format.rotary_dim, format.head_dim));
    }
    if (format.rotary_dim % 2 != 0) {
      problem.refuse(
          fmt::format("rotary_dim is {}, but values rotate in pairs, so it must be even", format.rotary_dim));
    }
    if (const int64_t tokens = problem.integer("tokens"); tokens * (shape.heads + 1) > kLargestSize) {
      problem.refuse(fmt::format("{} tokens of {} heads and a key are too many; the limit is {} rows", tokens,
                                 shape.heads, kLargestSize));
    }
    if (shape.pow2 && !is_fp8(format.out_dtype)) problem.refuse("pow2 rounds scales, so it needs an FP8 out_dtype");
  }

  // A token writes one slot, not a whole page.
  Work work(const Problem& problem, const Target& target) const override {
    return SmallOp::work(problem.with("page", 1), target);
  }

  void validate_indices(const IndexReader& reader) const override {
    if (reader.has(kPositions)) reader.read(kPositions).require_all(0, reader.sizes[kTableRows] - 1);
    reader.read(kSlots).require_all(tw::kPaddingIndex, reader.sizes[kPages] * reader.call[kKCache].shape[1] - 1);
  }

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    return make_inputs(problem, signature(problem, target), seed);
  }

  Verdict verify(const Problem& problem, const TestCase& before, const TestCase& after, Coverage) const override {
    return verify_outputs(problem, before, after);
  }
};

}  // namespace

const Op& op() { return the_op<IndexerInputs>(); }

}  // namespace tilewright::indexer_inputs
