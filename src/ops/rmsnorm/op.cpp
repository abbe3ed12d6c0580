#include <cmath>

#include "ops/elementwise/simd.h"
#include "ops/elementwise/small_op.h"
#include "ops/rmsnorm/operands.h"

namespace tilewright::rmsnorm {
namespace {

using namespace elementwise;

struct Shape {
  Shape(const Problem& problem, const Target& target)
      : hidden(problem.integer("hidden")),
        dtype(dtype_of(problem, "dtype", target)),
        residual(problem.flag("residual")),
        align(alignment_for(problem, {int64_t{2} * hidden}, 2)) {}

  static Problem probe(const Problem& problem) { return narrowed(problem, "hidden").with("tokens", 5); }

  tw::RmsNormArgs args(const Call& call, const Sizes& sizes) const {
    return {.x = view_of(call, kX),
            .weight = view_of(call, kWeight),
            .residual = view_of(call, kResidual),
            .out = view_of(call, kOut),
            .tokens = static_cast<int>(sizes[kTokens]),
            .hidden = hidden,
            .epsilon = call.scalars[kEpsilon]};
  }

  KernelSource source() const {
    // A norm over one head would leave most of a full block idle.
    constexpr int kFewThreads = 64;
    return {.header = "templates/elementwise/rmsnorm.h",
            .class_name = "RmsNorm",
            .spec = Spec().type("T", dtype).integer("kAlign", align).flag("kResidual", residual),
            .threads = hidden <= kFewThreads * tw::kRunLength ? kFewThreads : kThreads,
            .shared_bytes = tw::kReductionBytes};
  }

  int64_t items(const tw::RmsNormArgs& args) const { return args.tokens; }
  void run_on_cpu(const tw::RmsNormArgs& args, int threads) const { cpu::rmsnorm(args, dtype, threads); }

  int hidden;
  DType dtype;
  bool residual;
  int align;
};

// What is normalised.
double input_of(const TestCase& inputs, int64_t token, int64_t i) {
  const HostTensor& x = inputs[kX];
  if (!inputs[kResidual].present()) return x.get(token, i);
  return round_to(x.dtype(), x.get(token, i) + inputs[kResidual].get(token, i));
}

Verdict judge_residual(const TestCase& before, const HostTensor& residual) {
  for (int64_t token = 0; token < residual.extent(0); ++token) {
    for (int64_t i = 0; i < residual.extent(1); ++i) {
      const double actual = residual.get(token, i);
      const double sum = input_of(before, token, i);
      if (!same_value(actual, sum)) return wrong_element("residual", token, i, actual, sum);
    }
  }
  return {};
}

class RmsNorm final : public SmallOp {
 public:
  RmsNorm()
      : SmallOp({"rmsnorm",
                 {size_key("tokens", 0), size_key("hidden", 1), half_type_key(), flag_key("residual"), align_key()}},
                kernels_of<Shape>("rmsnorm_portable", "rmsnorm_simd")) {}

  Signature signature(const Problem& problem, const Target& target) const override {
    const Shape shape(problem, target);
    const Dim tokens = Dim::varying("tokens", kTokens);
    const Dim hidden = Dim::fixed("columns", shape.hidden);
    return {{{"x", shape.dtype, {tokens, hidden}, Access::read, shape.align},
             {"weight", shape.dtype, {hidden}, Access::read, shape.align},
             only_if(shape.residual, {"residual", shape.dtype, {tokens, hidden}, Access::update, shape.align}),
             {"out", shape.dtype, {tokens, hidden}, Access::write, shape.align}},
            {problem.integer("tokens")}};
  }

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

  Verdict judge(const Problem&, const TestCase& before, const TestCase& after, Scrutiny scrutiny) const override {
    Verdict verdict = compare_rows("out", after[kOut], scrutiny, [&](int64_t token, std::span<double> row) {
      double squares = 0;
      for (int64_t i = 0; i < std::ssize(row); ++i) {
        row[i] = input_of(before, token, i);
        squares += row[i] * row[i];
      }
      const double root = std::sqrt(squares / row.size() + before.scalars[kEpsilon]);
      for (int64_t i = 0; i < std::ssize(row); ++i) row[i] = row[i] / root * before[kWeight].get(i);
    });
    if (after[kResidual].present()) verdict &= judge_residual(before, after[kResidual]);
    return verdict;
  }
};

}  // namespace
}  // namespace tilewright::rmsnorm

namespace tilewright {

const Op& rmsnorm_op() {
  static const rmsnorm::RmsNorm kOp;
  return kOp;
}

}  // namespace tilewright
