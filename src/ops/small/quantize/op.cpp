#include <cmath>
#include <limits>

#include "ops/small/quant_max.h"
#include "ops/small/quantize/operands.h"
#include "ops/small/quantize/shape.h"
#include "ops/small/small_op.h"

namespace tilewright::quantize {
namespace {

using namespace small;

ProblemSchema quantize_schema() {
  ProblemSchema schema =
      ScaleGrid::schema("quantize", word_key("dtype", "bf16", {"bf16", "fp16", "fp32"}), size_key("block", 1, "128"));
  schema.keys.push_back({.name = "eps", .kind = KeyKind::real, .fallback = "0"});
  schema.keys.push_back(pow2_key());
  schema.keys.push_back(word_key("granularity", "block", {"block", "token", "tensor", "static"}));
  return schema;
}

std::vector<const Kernel*> all_kernels() {
  static const ShapeKernel<Shape> kSimd("quantize", Tier::simd);
  return {&gpu_kernel(), &kSimd};
}

Verdict verify_scale(const ScaleGrid& grid, const HostTensor& x, const TestCase& after, int64_t band, int64_t across) {
  double largest = grid.problem.real("eps");
  grid.for_block(x.extent(0), band, across, [&](int64_t row, int64_t i) {
    if (std::isfinite(x.get(row, i))) largest = std::max(largest, std::abs(x.get(row, i)));
  });
  const double scale = after[kScales].get(band, across);
  double expected = std::max<double>(largest / quant_max(after[kCodes].dtype()), std::numeric_limits<float>::min());
  if (grid.problem.flag("pow2")) expected = std::exp2(std::ceil(std::log2(expected)));
  const double error = std::abs(scale - expected) / expected;
  return error <= 0x1p-22 ? Verdict{.error = error} : wrong_element("scales", band, across, scale, expected);
}

// Against the scale that was stored or given.
Verdict verify_codes(const ScaleGrid& grid, const HostTensor& x, const HostTensor& codes, double scale, int64_t band,
                     int64_t across) {
  Verdict verdict;
  grid.for_block(x.extent(0), band, across, [&](int64_t row, int64_t i) {
    const double code = std::isfinite(x.get(row, i)) ? x.get(row, i) / scale : std::numeric_limits<double>::quiet_NaN();
    if (verdict.ok() && !is_rounding_of(codes.dtype(), codes.get(row, i), code)) {
      verdict = wrong_element("codes", row, i, codes.get(row, i), round_to(codes.dtype(), code));
    }
  });
  return verdict;
}

class Quantize final : public SmallOp {
 public:
  Quantize() : SmallOp(quantize_schema(), quantize::declaration(), all_kernels()) {}

  int alignment(const Problem& problem, const Target& target) const override { return Shape(problem, target).align; }

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    const Shape grid(problem, target);
    TestCase inputs(signature(problem, target), {grid.m});
    HostTensor& x = inputs[kX];
    Random random(seed);
    for (int64_t band = 0; band < grid.bands(); ++band) {
      for (int64_t across = 0; across < grid.blocks_across(); ++across) {
        // The second band starts with a block of zeros.
        const double octaves = has_one_scale(grid.scaling) ? 1 : 8;
        const double deviation = band == 1 && across == 0 ? 0 : std::exp2(random.uniform(-octaves, octaves));
        grid.for_block(grid.m, band, across, [&](int64_t row, int64_t i) {
          // The cube reaches down to the subnormal codes.
          const double normal = random.normal();
          x.set(deviation * normal * normal * normal, row, i);
        });
      }
    }
    if (grid.m > 3) {
      x.set(std::numeric_limits<double>::quiet_NaN(), 2, random.below(grid.k));
      x.set(-std::numeric_limits<double>::infinity(), 3, random.below(grid.k));
    }
    // A few values saturate.
    if (inputs[kGivenScale].present()) inputs[kGivenScale].set(random.uniform(6, 9) / quant_max(grid.code_dtype), 0);
    return inputs;
  }

  Verdict verify(const Problem& problem, const TestCase& before, const TestCase& after,
                 Coverage coverage) const override {
    constexpr double kCostOfValue = 100;
    const Shape grid(problem, Target{});
    const HostTensor& x = before[kX];
    const HostTensor& scales = grid.scaling == tw::Scaling::given ? before[kGivenScale] : after[kScales];
    const bool one_scale = has_one_scale(grid.scaling);
    const int64_t bands = ceil_div(x.extent(0), grid.block_rows);
    Verdict verdict;
    if (grid.scaling == tw::Scaling::tensor && bands != 0) {
      Shape whole = grid;
      whole.block_rows = static_cast<int>(bands);
      verdict = verify_scale(whole, x, after, 0, 0);
    }
    for (int64_t band = 0; band < bands && verdict.ok(); ++band) {
      if (!is_covered(coverage, band, bands, kCostOfValue * grid.block_rows * grid.k)) continue;
      for (int64_t across = 0; across < grid.blocks_across() && verdict.ok(); ++across) {
        if (!one_scale) verdict &= verify_scale(grid, x, after, band, across);
        if (verdict.ok())
          verdict &= verify_codes(grid, x, after[kCodes], scales.get(one_scale ? 0 : band, across), band, across);
      }
    }
    return verdict;
  }
};

}  // namespace

const Op& op() { return the_op<Quantize>(); }

}  // namespace tilewright::quantize
