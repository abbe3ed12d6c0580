#pragma once

#include <cstdint>

#include "ops/moe/operands.h"
#include "ops/moe/shape.h"
#include "ops/moe/simd/scratch.h"
#include "plan/call.h"

// The steps of the simd kernel around its GEMMs, each for one row.
namespace tilewright::moe::simd {

// Negative, or local_experts or more, if the call doesn't own the expert.
inline int64_t local_expert_of(const Shape& shape, const Call& call, int64_t pair) {
  const auto* id = reinterpret_cast<const int32_t*>(call[kExpertIds].address(pair / shape.top_k, pair % shape.top_k));
  return int64_t{*id} - shape.first_expert;
}

inline bool is_local_pair(const Shape& shape, const Call& call, int64_t pair) {
  return shape.is_local(local_expert_of(shape, call, pair) + shape.first_expert);
}

// Block FP8 only: fills the token's row of scratch.x.
void quantize_input(const Shape& shape, const Call& call, const Scratch& scratch, int64_t token);
// Writes the token's row of out: the sum of its local pairs' results, in order.
void combine(const Shape& shape, const Call& call, const Scratch& scratch, int64_t token);

}  // namespace tilewright::moe::simd
