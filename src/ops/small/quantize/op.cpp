#include <cmath>
#include <limits>

#include "ops/small/quant_max.h"
#include "ops/small/quantize/operands.h"
#include "ops/small/quantize/simd.h"
#include "ops/small/scale_grid.h"
#include "ops/small/small_op.h"

namespace tilewright::quantize {
namespace {

using namespace small;

ProblemSchema quantize_schema() {
  ProblemSchema schema = ScaleGrid::schema("quantize", word_key("dtype", "bf16", {"bf16", "fp16", "fp32"}));
  schema.keys.push_back({.name = "eps", .kind = KeyKind::real, .fallback = "0"});
  schema.keys.push_back(flag_key("pow2"));
  return schema;
}

struct Shape : ScaleGrid {
  Shape(const Problem& problem, const Target& target)
      : ScaleGrid(problem),
        dtype(dtype_of(problem, "dtype", target)),
        code_dtype(dtype_of(problem, "out_dtype", target)),
        align(alignment_for(problem, {int64_t{k} * size_of(dtype)}, size_of(dtype))),
        rule{static_cast<float>(problem.real("eps")), problem.flag("pow2")} {}

  tw::quantize::Args args(const Call& call, const Sizes& sizes) const {
    return {view_of(call, kX), view_of(call, kCodes), view_of(call, kScales), static_cast<int>(sizes[kM]), k, rule};
  }

  KernelSource source() const {
    Spec spec;
    spec.type("T", dtype).type("Code", code_dtype).integer("kAlign", align);
    spec.integer("kBlock", block).flag("kWeights", weights());
    return {.spec = spec, .threads = kThreads, .shared_bytes = weights() ? tw::kReductionBytes : 0};
  }

  int64_t items(const tw::quantize::Args& args) const {
    return weights() ? bands() * blocks_across() : matrix_items(args.m, k);
  }
  void run_on_cpu(const tw::quantize::Args& args, int threads) const {
    cpu::quantize(args, dtype, code_dtype, block_rows, block, threads);
  }

  DType dtype, code_dtype;
  int align;  // of x; the codes need it for as many values
  tw::ScaleRule rule;
};

// The FP8 values are verified against the scale that was stored, and the scale against the block.
Verdict verify_block(const ScaleGrid& grid, const HostTensor& x, const TestCase& after, int64_t band, int64_t across) {
  const HostTensor& codes = after[kCodes];
  double largest = grid.problem.real("eps");
  grid.for_block(x.extent(0), band, across, [&](int64_t row, int64_t i) {
    if (std::isfinite(x.get(row, i))) largest = std::max(largest, std::abs(x.get(row, i)));
  });
  const double scale = after[kScales].get(band, across);
  double expected = std::max<double>(largest / quant_max(codes.dtype()), std::numeric_limits<float>::min());
  if (grid.problem.flag("pow2")) expected = std::exp2(std::ceil(std::log2(expected)));
  Verdict verdict{.error = std::abs(scale - expected) / expected};
  if (!(verdict.error <= 0x1p-22)) return wrong_element("scales", band, across, scale, expected);

  grid.for_block(x.extent(0), band, across, [&](int64_t row, int64_t i) {
    const double code = std::isfinite(x.get(row, i)) ? x.get(row, i) / scale : std::numeric_limits<double>::quiet_NaN();
    if (verdict.ok() && !is_rounding_of(codes.dtype(), codes.get(row, i), code)) {
      verdict = wrong_element("codes", row, i, codes.get(row, i), round_to(codes.dtype(), code));
    }
  });
  return verdict;
}

class Quantize final : public ShapeOp<Shape> {
 public:
  Quantize() : ShapeOp(quantize_schema(), quantize::declaration()) {}

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    const ScaleGrid grid(problem);
    TestCase inputs(signature(problem, target), {grid.m});
    HostTensor& x = inputs[kX];
    Random random(seed);
    for (int64_t band = 0; band < grid.bands(); ++band) {
      for (int64_t across = 0; across < grid.blocks_across(); ++across) {
        // The second band starts with a block of zeros.
        const double deviation = band == 1 && across == 0 ? 0 : std::exp2(random.uniform(-8, 8));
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
    return inputs;
  }

  Verdict verify(const Problem& problem, const TestCase& before, const TestCase& after,
                 Coverage coverage) const override {
    constexpr double kCostOfValue = 100;
    const ScaleGrid grid(problem);
    const int64_t bands = after[kScales].extent(0);
    Verdict verdict;
    for (int64_t band = 0; band < bands && verdict.ok(); ++band) {
      if (!is_covered(coverage, band, bands, kCostOfValue * grid.block_rows * grid.k)) continue;
      for (int64_t across = 0; across < grid.blocks_across(); ++across) {
        verdict &= verify_block(grid, before[kX], after, band, across);
      }
    }
    return verdict;
  }
};

}  // namespace

const Op& op() { return the_op<Quantize>(); }

}  // namespace tilewright::quantize
