#include "ops/small/route/host_kernel.h"
#include "ops/small/route/operands.h"
#include "ops/small/route/reference.h"
#include "ops/small/small_op.h"

namespace tilewright::route {
namespace {

using namespace small;

struct Shape {
  Shape(const Problem& problem, const Target& target)
      : fixed{.experts = static_cast<int>(problem.integer("experts")),
              .top_k = static_cast<int>(problem.integer("top_k")),
              .groups = static_cast<int>(problem.integer("groups")),
              .top_groups = static_cast<int>(problem.integer("top_groups")),
              .sigmoid = problem.word("router") == "sigmoid",
              .top_two = problem.word("group_key") == "top2",
              .renormalize = problem.flag("renormalize")},
        plain(!problem.flag("bias") && fixed.groups == 1 && !fixed.top_two),
        dtype(dtype_of(problem, "dtype", target)),
        wave_size(target.wave_size) {}

  static Problem self_check_problem(const Problem& problem) { return problem.with("tokens", 5); }

  tw::route::Args args(const Call& call, const Sizes& sizes) const {
    tw::route::Args args = fixed;
    args.logits = view_of(call, kLogits);
    args.expert_ids = view_of(call, kExpertIds);
    args.expert_weights = view_of(call, kExpertWeights);
    args.bias = call.data<const float>(kBias);
    args.expert_scales = call.data<const float>(kExpertScales);
    args.tokens = static_cast<int>(sizes[kTokens]);
    args.scale = call.scalars[kScale] == 0 ? 1 : call.scalars[kScale];
    return args;
  }

  KernelSource source() const {
    return {.spec = Spec().type("Logit", dtype).flag("kPlain", plain).flag("kSigmoid", fixed.sigmoid),
            .threads = wave_size,
            .shared_bytes = plain ? 0 : static_cast<int>(sizeof(tw::route::Keys))};
  }

  int64_t items(const tw::route::Args& args) const { return args.tokens; }
  void run_on_cpu(const tw::route::Args& args, int threads) const { cpu::route(args, dtype, threads); }

  tw::route::Args fixed;  // what the problem decides
  bool plain;
  DType dtype;  // of the logits
  int wave_size;
  int align = 0;
};

ProblemSchema route_schema() {
  return {"route",
          {size_key("tokens", 0), size_key("experts", 1, {}, tw::route::kMaxExperts),
           size_key("top_k", 1, {}, tw::route::kMaxChoices), word_key("router", "softmax", {"softmax", "sigmoid"}),
           flag_key("renormalize", "1"), flag_key("bias"), size_key("groups", 1, "1", tw::route::kMaxGroups),
           size_key("top_groups", 1, "=groups", tw::route::kMaxGroups), word_key("group_key", "max", {"max", "top2"}),
           flag_key("expert_scales"), word_key("dtype", "fp32", {"fp32", "bf16", "fp16"})}};
}

class Route final : public ShapeOp<Shape> {
 public:
  Route() : ShapeOp(route_schema(), route::declaration()) {}

  void validate(const Problem& problem) const override {
    const tw::route::Args shape = Shape(problem, Target{}).fixed;
    if (shape.experts % shape.groups != 0) {
      problem.refuse(fmt::format("experts is {}, which is not a multiple of groups, {}", shape.experts, shape.groups));
    }
    if (shape.top_groups > shape.groups) {
      problem.refuse(fmt::format("top_groups is {} but there are only {} groups", shape.top_groups, shape.groups));
    }
    if (const int candidates = shape.top_groups * shape.group_size(); shape.top_k > candidates) {
      problem.refuse(fmt::format("top_k is {} but the kept groups have only {} experts", shape.top_k, candidates));
    }
    if (shape.top_two && shape.group_size() < 2) problem.refuse("group_key=top2 needs two experts in a group");
  }

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    const Signature operands = signature(problem, target);
    TestCase inputs(operands, operands.bounds);
    Random random(seed);
    HostTensor& logits = inputs[kLogits];
    fill_rows(logits, random, 1);
    // The second token is all ties.
    for (int64_t i = 0; i < logits.extent(1) && logits.extent(0) > 1; ++i) logits.set(0.5, 1, i);
    // About as large as the differences between scores, so that both decide.
    const double spread = problem.word("router") == "sigmoid" ? 0.1 : 1.0 / static_cast<double>(logits.extent(1));
    if (inputs[kBias].present()) inputs[kBias].fill_normal(random, spread);
    if (inputs[kExpertScales].present()) inputs[kExpertScales].fill([&] { return random.uniform(0.5, 2); });
    inputs.scalars[kScale] = 2.5F;
    return inputs;
  }

  Verdict verify(const Problem& problem, const TestCase& before, const TestCase& after, Coverage) const override {
    return verify_routing(problem, before, after);
  }
};

}  // namespace

const Op& op() { return the_op<Route>(); }

}  // namespace tilewright::route
