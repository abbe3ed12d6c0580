#include "ops/elementwise/simd.h"
#include "ops/elementwise/small_op.h"
#include "ops/sample/operands.h"
#include "ops/sample/reference.h"

namespace tilewright::sample {
namespace {

using namespace elementwise;

struct Shape {
  Shape(const Problem& problem, const Target& target)
      : vocab(problem.integer("vocab")),
        dtype(dtype_of(problem, "dtype", target)),
        align(alignment_for(problem, {int64_t{vocab} * size_of(dtype)}, size_of(dtype))) {}

  static Problem probe(const Problem& problem) { return narrowed(problem, "vocab").with("rows", 7); }

  tw::SampleArgs args(const Call& call, const Sizes& sizes) const {
    return {.logits = view_of(call, kLogits),
            .temperatures = call.data<const float>(kTemperatures),
            .top_k = call.data<const int32_t>(kTopK),
            .top_p = call.data<const float>(kTopP),
            .seeds = call.data<const tw::int64>(kSeeds),
            .positions = call.data<const int32_t>(kPositions),
            .tokens = call.data<int32_t>(kTokens),
            .logprobs = call.data<float>(kLogprobs),
            .rows = static_cast<int>(sizes[kRows]),
            .vocab = vocab};
  }

  KernelSource source() const {
    // Rows are long and often few, so each gets a large block.
    return {.header = "templates/elementwise/sample.h",
            .class_name = "Sample",
            .spec = Spec().type("T", dtype).integer("kAlign", align),
            .threads = 2 * kThreads,
            .shared_bytes = tw::kSampleSharedBytes};
  }

  int64_t items(const tw::SampleArgs& args) const { return args.rows; }
  void run_on_cpu(const tw::SampleArgs& args, int threads) const { cpu::sample(args, dtype, threads); }

  int vocab;
  DType dtype;
  int align;
};

class Sample final : public SmallOp {
 public:
  Sample()
      : SmallOp({"sample",
                 {size_key("rows", 0), size_key("vocab", 1), word_key("dtype", "fp32", {"fp32", "bf16", "fp16"}),
                  align_key()}},
                kernels_of<Shape>("sample_portable", "sample_simd")) {}

  Signature signature(const Problem& problem, const Target& target) const override {
    const Shape shape(problem, target);
    const Dim rows = Dim::varying("rows", kRows);
    return {{{"logits", shape.dtype, {rows, Dim::fixed("columns", shape.vocab)}, Access::read, shape.align},
             {"temperatures", DType::fp32, {rows}},
             {"top_k", DType::int32, {rows}},
             {"top_p", DType::fp32, {rows}},
             {"seeds", DType::int64, {rows}},
             {"positions", DType::int32, {rows}},
             {"tokens", DType::int32, {rows}, Access::write},
             {"logprobs", DType::fp32, {rows}, Access::write}},
            {problem.integer("rows")}};
  }

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    return make_inputs(signature(problem, target), seed);
  }

  Verdict judge(const Problem&, const TestCase& before, const TestCase& after, Scrutiny scrutiny) const override {
    return judge_outputs(before, after, scrutiny);
  }
};

}  // namespace
}  // namespace tilewright::sample

namespace tilewright {

const Op& sample_op() {
  static const sample::Sample kOp;
  return kOp;
}

}  // namespace tilewright
