#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/attention/gpu/launcher.h"
#include "ops/attention/reference.h"
#include "ops/small/merge/operands.h"
#include "ops/small/merge/simd.h"
#include "ops/small/small_op.h"

namespace tilewright::merge {
namespace {

constexpr double kEmpty = -std::numeric_limits<double>::infinity();

struct Shape {
  Shape(const Problem& problem, const Target& target)
      : heads(static_cast<int>(problem.integer("heads"))),
        v_dim(static_cast<int>(problem.integer("v_dim"))),
        dtype(dtype_of(problem, "dtype", target)),
        out_dtype(dtype_of(problem, "out_dtype", target)),
        align(alignment_for(problem, {int64_t{v_dim} * size_of(dtype)}, size_of(dtype))) {}

  static Problem self_check_problem(const Problem& problem) {
    return small::narrowed(problem, "v_dim").with("tokens", 3).with("heads", 3);
  }

  tw::attention::MergeArgs args(const Call& call, const Sizes& sizes) const {
    using attention::head_view;
    using attention::lse_view;
    return {head_view(call[kA]),
            head_view(call[kB]),
            head_view(call[kOut]),
            lse_view(&call[kALse]),
            lse_view(&call[kBLse]),
            lse_view(&call[kLse]),
            static_cast<int>(sizes[kTokens]),
            heads,
            v_dim};
  }

  KernelSource source() const {
    return {.spec = Spec().type("In", dtype).type("Out", out_dtype).integer("kAlign", align),
            .threads = tw::attention::kMergeThreads};
  }

  int64_t items(const tw::attention::MergeArgs& args) const { return int64_t{args.tokens} * heads; }
  void run_on_cpu(const tw::attention::MergeArgs& args, int threads) const {
    cpu::merge(args, dtype, out_dtype, threads);
  }

  int heads, v_dim;
  DType dtype, out_dtype;
  int align;
};

// Each of its rows is empty, and holds NaN, if its number is a multiple of `empty_every`.
void fill_part(HostTensor& values, HostTensor& lses, int empty_every, Random& random) {
  const int64_t heads = values.extent(1);
  for (int64_t row = 0; row < values.extent(0) * heads; ++row) {
    const bool empty = row % empty_every == 0;
    // Large enough that a plain exp would overflow.
    lses.set(empty ? kEmpty : 100 + random.normal(), row / heads, row % heads);
    for (int64_t i = 0; i < values.extent(2) && !empty; ++i) values.set(random.normal(), row / heads, row % heads, i);
  }
}

class MergeOp final : public small::ShapeOp<Shape> {
 public:
  MergeOp()
      : ShapeOp({"merge",
                 {size_key("tokens", 0), size_key("heads", 1), size_key("v_dim", 1),
                  word_key("dtype", "bf16", {"bf16", "fp16", "fp32"}),
                  word_key("out_dtype", "=dtype", {"bf16", "fp16", "fp32"}), align_key()}},
                merge::declaration()) {}

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    Random random(seed);
    TestCase inputs(signature(problem, target), {problem.integer("tokens")});
    fill_part(inputs[kA], inputs[kALse], 4, random);
    fill_part(inputs[kB], inputs[kBLse], 7, random);
    return inputs;
  }

  Verdict verify(const Problem&, const TestCase& before, const TestCase& after, Coverage) const override {
    const HostTensor& out = after[kOut];
    RowComparison comparison("out", tolerance_of(out.dtype()));
    Verdict verdict;
    for (int64_t row = 0; row < out.extent(0) * out.extent(1); ++row) {
      const int64_t token = row / out.extent(1);
      const int64_t head = row % out.extent(1);
      const auto [low, high] = std::minmax({before[kALse].get(token, head), before[kBLse].get(token, head)});
      const double lse = low == kEmpty ? high : high + std::log1p(std::exp(low - high));
      std::vector<double> expected(out.extent(2));
      for (const auto& [values, lses] : {std::pair{kA, kALse}, {kB, kBLse}}) {
        const double part_lse = before[lses].get(token, head);
        for (size_t i = 0; i < expected.size() && part_lse != kEmpty; ++i) {
          expected[i] += std::exp(part_lse - lse) * before[values].get(token, head, i);
        }
      }
      comparison.add_rounded(out.dtype(), row, out.row(token, head), expected);
      verdict &= attention::compare_lse(row, after[kLse].get(token, head), lse);
    }
    return verdict &= comparison.verdict();
  }
};

}  // namespace

const Op& op() { return the_op<MergeOp>(); }

}  // namespace tilewright::merge
