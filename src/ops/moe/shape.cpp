#include "ops/moe/shape.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/moe/operands.h"
#include "ops/small/activation.h"
#include "ops/small/scaling.h"
#include "plan/signature.h"

namespace tilewright::moe {
namespace {

static_assert(gemm::kMaxExperts <= tw::route::kMaxPlainExperts);

Router router_of(const Problem& problem) {
  const std::string& word = problem.word("router");
  if (word == "softmax") return Router::softmax;
  return word == "sigmoid" ? Router::sigmoid : Router::given;
}

}  // namespace

Shape::Shape(const Problem& problem, const Target& target)
    : tokens(problem.integer("tokens")),
      experts(static_cast<int>(problem.integer("experts"))),
      top_k(static_cast<int>(problem.integer("top_k"))),
      hidden(static_cast<int>(problem.integer("hidden"))),
      inter(static_cast<int>(problem.integer("inter"))),
      local_experts(static_cast<int>(problem.integer("local_experts"))),
      first_expert(static_cast<int>(problem.integer("first_expert"))),
      router(router_of(problem)),
      renormalize(problem.flag("renormalize")),
      logits_dtype(dtype_of(problem, "logits_dtype", target)),
      up(problem, target, ceil_div(tokens * top_k, experts), inter, hidden),
      down(problem, target, up.m, hidden, inter),
      x_dtype(up.out_dtype),
      act(small::activation_of(problem)),
      bias(up.bias),
      scaling(up.a_format.scales_whole_rows() ? small::scaling_named(problem.word("activations"))
                                              : tw::Scaling::block) {
  up.align = down.align = std::min(up.align, down.align);
  up.out_dtype = down.out_dtype = DType::fp32;
  up.act = down.act = std::nullopt;
  up.bias = down.bias = std::nullopt;
}

std::string Shape::match_class() const { return up.match_class() + (bias ? " bias" : ""); }

gemm::Shape Shape::fused_up() const {
  gemm::Shape fused = up;
  fused.act = act;
  fused.bias = bias;
  fused.out_dtype = scales_blocks() ? down.dtype : x_dtype;
  return fused;
}

gemm::Shape Shape::fused_down() const {
  gemm::Shape fused = down;
  fused.bias = bias;
  fused.out_dtype = x_dtype;
  return fused;
}

int64_t Shape::active_experts() const {
  // An expert is idle if no token chooses it.
  const double idle = std::pow(1 - static_cast<double>(top_k) / experts, tokens);
  return tokens == 0 ? 0 : std::max<int64_t>(std::llround(local_experts * (1 - idle)), 1);
}

tw::route::Args route_args(const Shape& shape, const Call& call, int64_t tokens) {
  const auto rows_of = [&](int operand) { return tw::View{call[operand].data, {call[operand].strides[0]}}; };
  return {.logits = rows_of(kLogits),
          .expert_ids = rows_of(kExpertIds),
          .expert_weights = rows_of(kExpertWeights),
          .tokens = static_cast<int>(tokens),
          .experts = shape.experts,
          .top_k = shape.top_k,
          .sigmoid = shape.router == Router::sigmoid,
          .renormalize = shape.renormalize,
          .min_key = -std::numeric_limits<float>::infinity()};
}

Problem self_check_problem(const Problem& problem, const Target& target, int64_t rows, int64_t inter, int64_t hidden) {
  const gemm::Shape up = Shape(problem, target).up;
  return problem.with("tokens", 2 * rows)
      .with("experts", int64_t{4})
      .with("top_k", int64_t{2})
      .with("local_experts", int64_t{3})
      .with("first_expert", int64_t{1})
      .with("inter", up.aligned(inter))
      .with("hidden", up.aligned(hidden))
      .with("align", int64_t{up.align});
}

}  // namespace tilewright::moe
