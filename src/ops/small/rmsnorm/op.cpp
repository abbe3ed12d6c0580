#include <cmath>

#include "ops/small/head_rows.h"
#include "ops/small/rmsnorm/operands.h"
#include "ops/small/rmsnorm/simd.h"
#include "ops/small/small_op.h"

namespace tilewright::rmsnorm {
namespace {

using namespace small;

struct Shape : HeadRows {
  Shape(const Problem& problem, const Target& target)
      : HeadRows(problem),
        dtype(dtype_of(problem, "dtype", target)),
        residual(problem.flag("residual")),
        align(alignment_for(problem, {int64_t{2} * hidden}, 2)) {}

  tw::rmsnorm::Args args(const Call& call, const Sizes& sizes) const {
    return {.x = view_of(call, kX),
            .weight = view_of(call, kWeight),
            .residual = view_of(call, kResidual),
            .out = view_of(call, kOut),
            .tokens = static_cast<int>(sizes[kTokens]),
            .hidden = hidden,
            .epsilon = call.scalars[kEpsilon],
            .heads = rows_per_token()};
  }

  KernelSource source() const {
    // A norm over one head would leave most of a full block idle.
    constexpr int kFewThreads = 64;
    return {.spec = Spec().type("T", dtype).integer("kAlign", align).flag("kResidual", residual),
            .threads = hidden <= kFewThreads * tw::kRunLength ? kFewThreads : kThreads,
            .shared_bytes = tw::kReductionBytes};
  }

  int64_t items(const tw::rmsnorm::Args& args) const { return int64_t{args.tokens} * args.heads; }
  void run_on_cpu(const tw::rmsnorm::Args& args, int threads) const { cpu::rmsnorm(args, dtype, threads); }

  DType dtype;
  bool residual;
  int align;
};

// What is normalised.
double input_of(const TestCase& inputs, int64_t row, int64_t i) {
  const HostTensor& x = inputs[kX];
  if (!inputs[kResidual].present()) return value_in_row(x, row, i);
  return round_to(x.dtype(), value_in_row(x, row, i) + value_in_row(inputs[kResidual], row, i));
}

Verdict verify_residual(const TestCase& before, const HostTensor& residual) {
  for (int64_t row = 0; row < row_count(residual); ++row) {
    for (int64_t i = 0; i < row_length(residual); ++i) {
      const double actual = value_in_row(residual, row, i);
      const double sum = input_of(before, row, i);
      if (!same_value(actual, sum)) return wrong_element("residual", row, i, actual, sum);
    }
  }
  return {};
}

class RmsNorm final : public ShapeOp<Shape> {
 public:
  RmsNorm()
      : ShapeOp({"rmsnorm",
                 {size_key("tokens", 0), size_key("hidden", 1), half_type_key(), flag_key("residual"), HeadRows::key(),
                  align_key()}},
                rmsnorm::declaration()) {}

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    const Signature operands = signature(problem, target);
    TestCase inputs(operands, operands.bounds);
    Random random(seed);
    fill_rows(inputs[kX], random, 1);
    inputs[kWeight].fill_normal(random, 1);
    if (inputs[kResidual].present()) fill_rows(inputs[kResidual], random, 1);
    // Far larger than a model's, so that leaving it out shows.
    inputs.scalars[kEpsilon] = 0.25F;
    return inputs;
  }

  Verdict verify(const Problem&, const TestCase& before, const TestCase& after, Coverage coverage) const override {
    Verdict verdict = compare_rows("out", after[kOut], coverage, [&](int64_t index, std::span<double> row) {
      double squares = 0;
      for (int64_t i = 0; i < std::ssize(row); ++i) {
        row[i] = input_of(before, index, i);
        squares += row[i] * row[i];
      }
      const double root = std::sqrt(squares / row.size() + before.scalars[kEpsilon]);
      for (int64_t i = 0; i < std::ssize(row); ++i) row[i] = row[i] / root * before[kWeight].get(i);
    });
    if (after[kResidual].present()) verdict &= verify_residual(before, after[kResidual]);
    return verdict;
  }
};

}  // namespace

const Op& op() { return the_op<RmsNorm>(); }

}  // namespace tilewright::rmsnorm
