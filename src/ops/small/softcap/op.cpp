#include <cmath>
#include <vector>

#include "ops/small/small_op.h"
#include "ops/small/softcap/operands.h"
#include "ops/small/softcap/simd.h"

namespace tilewright::softcap {
namespace {

using namespace small;

struct Shape {
  Shape(const Problem& problem, const Target& target)
      : vocab(problem.integer("vocab")),
        dtype(dtype_of(problem, "dtype", target)),
        align(alignment_for(problem, {int64_t{size_of(dtype)} * vocab}, size_of(dtype))) {}

  static Problem self_check_problem(const Problem& problem) { return narrowed(problem, "vocab").with("rows", 3); }

  tw::softcap::Args args(const Call& call, const Sizes& sizes) const {
    return {view_of(call, kLogits), static_cast<int>(sizes[kRows]), vocab, call.scalars[kCap]};
  }

  KernelSource source() const {
    return {.spec = Spec().type("T", dtype).integer("kAlign", align), .threads = kThreads};
  }

  int64_t items(const tw::softcap::Args& args) const { return matrix_items(args.rows, vocab); }
  void run_on_cpu(const tw::softcap::Args& args, int threads) const { cpu::softcap(args, dtype, threads); }

  int vocab;
  DType dtype;
  int align;
};

ProblemSchema softcap_schema() {
  return {
      "softcap",
      {size_key("rows", 0), size_key("vocab", 1), word_key("dtype", "fp32", {"fp32", "bf16", "fp16"}), align_key()}};
}

class Softcap final : public ShapeOp<Shape> {
 public:
  Softcap() : ShapeOp(softcap_schema(), softcap::declaration()) {}

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    constexpr float kUsualCap = 30;
    const Signature operands = signature(problem, target);
    TestCase inputs(operands, operands.bounds);
    Random random(seed);
    // As large as the cap, so that leaving it out shows.
    fill_rows(inputs[kLogits], random, kUsualCap);
    inputs.scalars[kCap] = kUsualCap;
    return inputs;
  }

  Verdict verify(const Problem&, const TestCase& before, const TestCase& after, Coverage coverage) const override {
    constexpr double kFp32Tolerance = 1e-5, kCostOfValue = 100;
    const double cap = before.scalars[kCap];
    const int64_t rows = before[kLogits].extent(0);
    const DType dtype = before[kLogits].dtype();
    RowComparison comparison("logits", dtype == DType::fp32 ? kFp32Tolerance : tolerance_of(dtype));
    for (int64_t row = 0; row < rows; ++row) {
      if (!is_covered(coverage, row, rows, kCostOfValue * before[kLogits].extent(1))) continue;
      std::vector<double> expected = before[kLogits].row(row);
      for (double& logit : expected) logit = cap == 0 ? logit : cap * std::tanh(logit / cap);
      comparison.add(row, after[kLogits].row(row), expected);
    }
    return comparison.verdict();
  }
};

}  // namespace

const Op& op() { return the_op<Softcap>(); }

}  // namespace tilewright::softcap
