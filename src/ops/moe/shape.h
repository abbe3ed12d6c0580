#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ops/gemm/shape.h"
#include "plan/call.h"
#include "templates/small/route_args.h"
#include "templates/small/scaling.h"

namespace tilewright::moe {

enum class Router { softmax, sigmoid, given };

// A `moe` problem with every default resolved for a target. A pair is a token with one of its experts.
struct Shape {
  Shape(const Problem& problem, const Target& target);

  bool is_local(int64_t expert) const { return expert >= first_expert && expert - first_expert < local_experts; }
  // FP8 is one or the other.
  bool scales_blocks() const { return up.scale_block() != 0; }
  bool scales_rows() const { return scaling != tw::Scaling::block; }
  // Whether gate and up write 16 bits, which another step quantises.
  bool quantizes_from_memory() const { return scales_rows() || up.fp4_activations; }
  // What routing at random would give this call, on average.
  int64_t local_pairs() const { return ceil_div(tokens * top_k * local_experts, experts); }
  int64_t active_experts() const;
  // What tuned entries must have in common.
  std::string match_class() const;
  // `up` and `down` with their epilogues. Both write x_dtype, but that with block FP8 the first quantises.
  gemm::Shape fused_up() const;
  gemm::Shape fused_down() const;

  int64_t tokens;
  int experts, top_k, hidden, inter, local_experts, first_expert;
  Router router;
  bool renormalize;
  DType logits_dtype;
  // Those of one active expert, with no epilogue and results in fp32. `up` stands for gate too. Both have the same
  // alignment.
  gemm::Shape up, down;
  DType x_dtype;  // also out's
  tw::Activation act;
  std::optional<DType> bias;
  tw::Scaling scaling;  // of both GEMMs' inputs, if they are FP8
};

// For the router that `moe` shares with the `route` op. The call has logits.
tw::route::Args route_args(const Shape& shape, const Call& call, int64_t tokens);

// The problem with four experts, of which the last three are local and have about `rows` rows each.
Problem self_check_problem(const Problem& problem, const Target& target, int64_t rows, int64_t inter, int64_t hidden);

}  // namespace tilewright::moe
