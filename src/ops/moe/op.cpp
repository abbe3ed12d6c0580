#include "plan/op.h"

#include <algorithm>
#include <cmath>

#include "ops/gemm/inputs.h"
#include "ops/gemm/matrices.h"
#include "ops/moe/draw_routing.h"
#include "ops/moe/launchers.h"
#include "ops/moe/operands.h"
#include "ops/moe/reference.h"
#include "ops/moe/shape.h"
#include "ops/small/activation.h"
#include "ops/small/quant_max.h"
#include "plan/index_values.h"
#include "plan/known_keys.h"

namespace tilewright::moe {
namespace {

class MoeOp final : public Op {
 public:
  MoeOp()
      : Op({"moe",
            gemm::with_format_keys(
                {size_key("tokens", 0), size_key("experts", 1, {}, gemm::kMaxExperts),
                 size_key("top_k", 1, {}, gemm::kMaxExperts), size_key("hidden", 1), size_key("inter", 1),
                 size_key("local_experts", 1, "=experts", gemm::kMaxExperts),
                 size_key("first_expert", 0, "0", gemm::kMaxExperts),
                 word_key("router", "softmax", {"softmax", "sigmoid", "given"}), flag_key("renormalize", "1"),
                 word_key("logits_dtype", "fp32", {"fp32", "bf16", "fp16"})},
                small::activation_key(), {"auto", "bf16", "fp16", "fp32"}, {"token", "tensor", "static", "fp4"})},
           moe::declaration(),
           gemm::kernels_of(
               {"moe", workload, self_check_problem, gpu_launcher, cpu_launcher, other_sources, down_workload})) {}

  void validate(const Problem& problem) const override {
    gemm::validate_formats(problem, {"hidden", "inter"});
    const Shape shape(problem, Target{});
    if (shape.top_k > shape.experts) {
      problem.refuse(fmt::format("top_k is {} but there are only {} experts", shape.top_k, shape.experts));
    }
    if (shape.first_expert + shape.local_experts > shape.experts) {
      problem.refuse(fmt::format("first_expert ({}) plus local_experts ({}) exceeds experts ({})", shape.first_expert,
                                 shape.local_experts, shape.experts));
    }
    if (shape.tokens * shape.top_k > kLargestSize) {
      problem.refuse(
          fmt::format("tokens times top_k is {}; the limit is {}", shape.tokens * shape.top_k, kLargestSize));
    }
    if (shape.up.scaled() ? shape.x_dtype == DType::fp32 : shape.x_dtype != shape.up.dtype) {
      problem.refuse(fmt::format("out_dtype is {}; expected {}", name_of(shape.x_dtype),
                                 shape.up.scaled() ? "bf16 or fp16" : problem.word("dtype") + ", as dtype is"));
    }
    if (shape.up.column_scales) problem.refuse("scales=column doesn't apply, since x has no scales");
    if (shape.scaling == tw::Scaling::tensor && shape.up.deterministic) {
      problem.refuse(
          "with activations=tensor a token's result depends on the batch, so deterministic=1 needs token or static");
    }
  }

  int alignment(const Problem& problem, const Target& target) const override { return Shape(problem, target).up.align; }

  int64_t extent(const Problem& problem, std::string_view name) const override {
    if (name == "hidden_panel_bytes") return Shape(problem, Target{}).up.packed_layout().panel_bytes();
    if (name == "inter_panel_bytes") return Shape(problem, Target{}).down.packed_layout().panel_bytes();
    return Op::extent(problem, name);
  }

  // Without logits, no tensor tells of other ranks' experts.
  void derive_keys(KnownKeys& keys) const override {
    keys.learn("experts",
               std::max(keys.integer("first_expert") + keys.integer("local_experts"), keys.integer("top_k")));
  }

  void validate_indices(const IndexReader& reader) const override {
    if (reader.has(kLogits)) return;
    reader.read(kExpertIds).require_all(tw::kPaddingIndex, reader.problem.integer("experts") - 1);
  }

  Problem resized(const Problem& problem, int64_t size) const override { return problem.with("tokens", size); }

  Problem representative(const Problem& problem) const override { return problem.with("first_expert", int64_t{0}); }

  LookupKey lookup_key(const Problem& problem, const Target& target) const override {
    const Shape shape(problem, target);
    return {shape.match_class(),
            {{next_power_of_two(shape.tokens), 2},
             {ceil_div(shape.experts, shape.top_k), 2},
             {shape.local_experts, 0.5},
             {shape.inter, 1},
             {shape.hidden, 1}}};
  }

  Work work(const Problem& problem, const Target& target) const override {
    const Shape shape(problem, target);
    const double weights = (2 * gemm::weight_bytes(shape.up) + gemm::weight_bytes(shape.down)) *
                           static_cast<double>(shape.active_experts());
    return {6.0 * shape.local_pairs() * shape.hidden * shape.inter,
            weights + 2.0 * shape.tokens * shape.hidden * size_of(shape.x_dtype),
            shape.up.dtype,
            {kGate, kUp, kDown},
            weights};
  }

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    const Shape shape(problem, target);
    Random random(seed);
    TestCase inputs(signature(problem, target), {shape.tokens});
    inputs[kX].fill_normal(random, 1);
    const gemm::GatedDeviations deviations(shape.act);
    gemm::fill_weights(shape.up, inputs[kGate], inputs[kGateScales], deviations.gate / std::sqrt(shape.hidden), random);
    gemm::fill_weights(shape.up, inputs[kUp], inputs[kUpScales], deviations.up / std::sqrt(shape.hidden), random);
    // An expert's results have a deviation of about 4, whatever the activation.
    const double down_deviation = 8 / (deviations.gate * deviations.up);
    gemm::fill_weights(shape.down, inputs[kDown], inputs[kDownScales], down_deviation / std::sqrt(shape.inter), random);
    draw_routing(shape, inputs, random);
    gemm::fill_bias(inputs[kGateBias], deviations.gate / 2, random);
    gemm::fill_bias(inputs[kUpBias], deviations.up / 2, random);
    gemm::fill_bias(inputs[kDownBias], 2, random);
    if (shape.scaling == tw::Scaling::given) {
      // A few values saturate. swiglu_oai's clamps keep its results within 56.
      const double top = small::quant_max(shape.up.dtype);
      inputs[kXScale].set(random.uniform(2, 2.5) / top, 0);
      inputs[kDownInputScale].set(random.uniform(2, 2.5) * std::min(deviations.gate * deviations.up, 16.0) / top, 0);
    }
    if (shape.up.fp4_activations) {
      gemm::vary_for_fp4(shape.up, inputs[kX], inputs[kXScale], random);
      gemm::draw_global_scale(inputs[kDownInputScale], 4 * std::min(deviations.gate * deviations.up, 10.0), random);
    }
    // In fp16 the tail's activations would be subnormal.
    if (shape.x_dtype != DType::fp16) {
      HostTensor no_scales;
      gemm::aim_at_gelu_tail(shape.fused_up(), inputs[kX], no_scales, inputs[kGate], inputs[kGateScales],
                             inputs[kGateBias], random);
    }
    return inputs;
  }

  Verdict verify(const Problem& problem, const TestCase& before, const TestCase& after,
                 Coverage coverage) const override {
    return compare_with_reference(Shape(problem, {.fp8_format = before[kGate].dtype()}), before, after, coverage);
  }
};

}  // namespace

const Op& op() { return the_op<MoeOp>(); }

}  // namespace tilewright::moe
