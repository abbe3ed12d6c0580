#include "ops/small/quantize/shape.h"

#include <algorithm>
#include <bit>

#include "ops/small/quantize/operands.h"
#include "ops/small/quantize/simd.h"
#include "ops/small/scaling.h"

namespace tilewright::quantize {

using namespace small;

Shape::Shape(const Problem& problem, const Target& target)
    : ScaleGrid(problem),
      scaling(scaling_named(problem.word("granularity"))),
      dtype(dtype_of(problem, "dtype", target)),
      code_dtype(dtype_of(problem, "out_dtype", target)),
      align(alignment_for(problem, {int64_t{k} * size_of(dtype)}, size_of(dtype))),
      rule{static_cast<float>(problem.real("eps")), problem.flag("pow2")} {
  if (scaling == tw::Scaling::block) return;
  block = k;
  block_rows = 1;
}

// Spans get rows that the registers cannot hold, and enough of them for a launch that only measures.
Problem Shape::self_check_problem(const Problem& problem) {
  constexpr int64_t kRows = 9, kTwoSegments = tw::quantize::kSpanRuns * kThreads * tw::kRunLength + 128;
  const Shape shape(problem, Target{});
  if (!shape.takes_spans()) return ScaleGrid::self_check_problem(problem);
  return problem.with("m", kRows).with("k", std::min<int64_t>(shape.k, kTwoSegments + shape.k % 128));
}

tw::quantize::Args Shape::args(const Call& call, const Sizes& sizes) const {
  return {.x = view_of(call, kX),
          .codes = view_of(call, kCodes),
          .scales = view_of(call, kScales),
          .m = static_cast<int>(sizes[kM]),
          .k = k,
          .rule = rule,
          .scaling = scaling,
          .given_scale = call.data<float>(kGivenScale)};
}

KernelSource Shape::source() const {
  Spec spec;
  spec.type("T", dtype).type("Code", code_dtype).integer("kAlign", block_align());
  spec.integer("kBlock", block).flag("kWeights", weights());
  spec.integer("kLanes", std::min<int64_t>(next_power_of_two(ceil_div(block, tw::kRunLength)), kThreads));
  return {.spec = spec, .threads = kThreads, .shared_bytes = weights() ? tw::kReductionBytes : 0};
}

int64_t Shape::items(const tw::quantize::Args& args) const {
  return weights() ? bands() * blocks_across() : matrix_items(args.m, k);
}

void Shape::run_on_cpu(const tw::quantize::Args& args, int threads) const {
  if (scaling == tw::Scaling::block) return cpu::quantize(args, dtype, code_dtype, block_rows, block, threads);
  cpu::quantize_rows(args, dtype, code_dtype, threads, [](int64_t) { return true; });
}

bool Shape::takes_spans() const {
  constexpr int kNarrowestWave = 32;
  if (scaling != tw::Scaling::block) return true;
  const bool is_lanes = std::has_single_bit(static_cast<unsigned>(block)) && block >= tw::kRunLength &&
                        block <= kNarrowestWave * tw::kRunLength;
  return !weights() && !is_lanes;
}

int Shape::block_align() const {
  return static_cast<int>(std::min<int64_t>(align, int64_t{block & -block} * size_of(dtype)));
}

}  // namespace tilewright::quantize
