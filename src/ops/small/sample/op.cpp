#include <optional>

#include "ops/small/sample/inputs.h"
#include "ops/small/sample/operands.h"
#include "ops/small/sample/reference.h"
#include "ops/small/sample/simd.h"
#include "ops/small/small_op.h"
#include "plan/index_values.h"

namespace tilewright::sample {
namespace {

using namespace small;

struct Shape {
  Shape(const Problem& problem, const Target& target)
      : vocab(problem.integer("vocab")),
        top(problem.integer("top")),
        dtype(dtype_of(problem, "dtype", target)),
        align(alignment_for(problem, {int64_t{vocab} * size_of(dtype)}, size_of(dtype))) {}

  // One binary has every feature, so its self-check does too.
  static Problem self_check_problem(const Problem& problem) {
    const Problem small = narrowed(problem, "vocab").with("rows", kKindsOfRow);
    return small.with("draw", 1).with("min_p", 1).with("penalties", 1).with("top", 5).with("mask", 1);
  }

  tw::sample::Args args(const Call& call, const Sizes& sizes) const {
    return {.logits = view_of(call, kLogits),
            .penalties = view_of(call, kPenalties),
            .biases = view_of(call, kBiases),
            .counts = view_of(call, kCounts),
            .top_tokens = view_of(call, kTopTokens),
            .top_logprobs = view_of(call, kTopLogprobs),
            .masks = view_of(call, kMasks),
            .temperatures = call.data<const float>(kTemperatures),
            .top_k = call.data<const int32_t>(kTopK),
            .top_p = call.data<const float>(kTopP),
            .min_p = call.data<const float>(kMinP),
            .seeds = call.data<const tw::int64>(kSeeds),
            .positions = call.data<const int32_t>(kPositions),
            .slots = call.data<const int32_t>(kSlots),
            .top_counts = call.data<const int32_t>(kTopCounts),
            .tokens = call.data<int32_t>(kTokens),
            .logprobs = call.data<float>(kLogprobs),
            .rows = static_cast<int>(sizes[kRows]),
            .vocab = vocab,
            .table_rows = static_cast<int>(sizes[kTableRows]),
            .top = top,
            .bad_indices = call.bad_indices};
  }

  Spec spec() const { return Spec().type("T", dtype).integer("kAlign", align); }

  KernelSource source() const {
    // Rows are long and often few, so each gets a large block.
    return {.header = "templates/small/sample.h",
            .class_name = "sample::Sample",
            .spec = spec(),
            .threads = 2 * kThreads,
            .shared_bytes = sizeof(tw::sample::SampleShared)};
  }

  KernelSource chunks_source() const {
    return {.header = "templates/small/sample_chunks.h",
            .class_name = "sample::SampleChunks",
            .spec = spec(),
            .threads = kThreads};
  }

  int64_t items(const tw::sample::Args& args) const { return args.rows; }
  void run_on_cpu(const tw::sample::Args& args, int threads) const { cpu::sample(args, dtype, threads); }

  int vocab, top;
  DType dtype;
  int align;
};

class GpuLauncher final : public Launcher {
 public:
  GpuLauncher(const Shape& shape, Device& device, std::span<const Function> functions)
      : shape_(shape), device_(device), rows_(functions[0]) {
    if (functions.size() > 1) chunks_ = functions[1];
  }

  size_t workspace_bytes(const Sizes& bounds) const override {
    return chunks_
               ? bounds[kRows] * 2 * ceil_div(shape_.vocab, tw::sample::kChunkValues) * sizeof(tw::sample::ChunkSummary)
               : 0;
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    tw::sample::Args args = shape_.args(call, sizes);
    const auto run = [&](const Function& function, int64_t items) {
      device_.launch(function, std::min<int64_t>(items, tw::kMaxBlocks), &args, sizeof args, call.stream);
    };
    if (chunks_) {
      args.summaries = static_cast<tw::sample::ChunkSummary*>(call.workspace);
      run(*chunks_, matrix_items(args.rows, args.vocab));
    }
    run(rows_, shape_.items(args));
  }

 private:
  Shape shape_;
  Device& device_;
  Function rows_;
  std::optional<Function> chunks_;
};

class GpuKernel final : public Kernel {
 public:
  GpuKernel() : Kernel({"sample_portable", Tier::portable, 2, {}}) {}

  Params default_params(const Problem&, const DeviceInfo&) const override { return {}; }

  std::vector<KernelSource> sources(const Problem& problem, const Params&, const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    std::vector<KernelSource> sources{shape.source()};
    sources.back().entry = name();
    if (problem.flag("spread")) sources.emplace_back(shape.chunks_source()).entry = "sample_chunks";
    return sources;
  }

  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo&) const override {
    return {Shape::self_check_problem(problem), params};
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params&, Device& device,
                                 std::span<const Function> functions) const override {
    return std::make_unique<GpuLauncher>(Shape(problem, device.info().target), device, functions);
  }
};

std::vector<const Kernel*> all_kernels() {
  static const GpuKernel kPortable;
  static const ShapeKernel<Shape> kSimd("sample", Tier::simd);
  return {&kPortable, &kSimd};
}

class Sample final : public SmallOp {
 public:
  Sample()
      : SmallOp(
            {"sample",
             {size_key("rows", 0), size_key("vocab", 1), word_key("dtype", "fp32", {"fp32", "bf16", "fp16"}),
              align_key(), flag_key("min_p"), flag_key("penalties"), size_key("top", 0, "0", tw::sample::kMaxTopTokens),
              flag_key("draw", "1"), flag_key("spread"), flag_key("mask")}},
            sample::declaration(), all_kernels()) {}

  void validate(const Problem& problem) const override {
    for (const std::string_view key : {"min_p", "penalties", "mask"}) {
      if (problem.flag(key) && !problem.flag("draw")) {
        problem.refuse(fmt::format("{} is 1, but with draw=0 there is no draw for it to change", key));
      }
    }
  }

  int alignment(const Problem& problem, const Target& target) const override { return Shape(problem, target).align; }

  // The logits alone: only the rows that have a slot read the tables.
  Work work(const Problem& problem, const Target& target) const override {
    const Shape shape(problem, target);
    return {.bytes = static_cast<double>(problem.integer("rows")) * shape.vocab * size_of(shape.dtype)};
  }

  void validate_indices(const IndexReader& reader) const override {
    if (reader.has(kSlots)) reader.read(kSlots).require_all(tw::kPaddingIndex, reader.sizes[kTableRows] - 1);
    if (!reader.has(kTemperatures)) reader.read(kTokens).require_all(0, reader.call[kLogits].shape[1] - 1);
  }

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    return make_inputs(signature(problem, target), seed);
  }

  Verdict verify(const Problem&, const TestCase& before, const TestCase& after, Coverage coverage) const override {
    return verify_outputs(before, after, coverage);
  }
};

}  // namespace

const Op& op() { return the_op<Sample>(); }

}  // namespace tilewright::sample
