#include "ops/small/convert_fp8/operands.h"
#include "ops/small/convert_fp8/simd.h"
#include "ops/small/scale_grid.h"
#include "ops/small/small_op.h"

namespace tilewright::convert_fp8 {
namespace {

using namespace small;

struct Shape : ScaleGrid {
  Shape(const Problem& problem, const Target& target)
      : ScaleGrid(problem),
        from(dtype_of(problem, "dtype", target)),
        to(dtype_of(problem, "out_dtype", target)),
        align(alignment_for(problem, {k}, 1)) {}

  tw::convert_fp8::Args args(const Call& call, const Sizes& sizes) const {
    return {.codes = view_of(call, kCodes),
            .scales = view_of(call, kScales),
            .out_codes = view_of(call, kOutCodes),
            .out_scales = view_of(call, kOutScales),
            .m = static_cast<int>(sizes[kM]),
            .k = k,
            .block_rows = block_rows,
            .block = block};
  }

  KernelSource source() const {
    return {.spec = Spec().type("From", from).type("To", to).integer("kAlign", align), .threads = kThreads};
  }

  int64_t items(const tw::convert_fp8::Args& args) const { return matrix_items(args.m, k); }
  void run_on_cpu(const tw::convert_fp8::Args& args, int threads) const { cpu::convert_fp8(args, from, to, threads); }

  DType from, to;
  int align;
};

// Requires `after` to hold each element of `before` times `factor`, rounded.
Verdict verify_multiplied(std::string_view name, const HostTensor& before, const HostTensor& after, double factor) {
  for (int64_t row = 0; row < before.extent(0); ++row) {
    for (int64_t i = 0; i < before.extent(1); ++i) {
      const double expected = round_to(after.dtype(), before.get(row, i) * factor);
      if (!same_value(after.get(row, i), expected)) return wrong_element(name, row, i, after.get(row, i), expected);
    }
  }
  return {};
}

class ConvertFp8 final : public ShapeOp<Shape> {
 public:
  ConvertFp8()
      : ShapeOp(ScaleGrid::schema("convert_fp8", ScaleGrid::fp8_key("dtype", "e4m3fn")), convert_fp8::declaration()) {}

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    const ScaleGrid grid(problem);
    TestCase inputs(signature(problem, target), {grid.m});
    Random random(seed);
    const Tensor codes = inputs[kCodes].view_in(inputs[kCodes].storage().data());
    for (int64_t row = 0; row < grid.m; ++row) {
      for (int64_t i = 0; i < grid.k; ++i) {
        // All 256 codes come first.
        const int64_t place = row * grid.k + i;
        *codes.address(row, i) = static_cast<std::byte>(place < 256 ? place : random.below(256));
      }
    }
    inputs[kScales].fill_normal(random, 1);
    return inputs;
  }

  Verdict verify(const Problem&, const TestCase& before, const TestCase& after, Coverage) const override {
    // e4m3fn's values fit e4m3fnuz exactly when they are halved. The other way, they fit as they are.
    const bool halved = before[kCodes].dtype() == DType::e4m3fn && after[kOutCodes].dtype() == DType::e4m3fnuz;
    Verdict verdict = verify_multiplied("out_codes", before[kCodes], after[kOutCodes], halved ? 0.5 : 1);
    verdict &= verify_multiplied("out_scales", before[kScales], after[kOutScales], halved ? 2 : 1);
    return verdict;
  }
};

}  // namespace

const Op& op() { return the_op<ConvertFp8>(); }

}  // namespace tilewright::convert_fp8
