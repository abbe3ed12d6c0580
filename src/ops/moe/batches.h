#pragma once

#include <algorithm>
#include <array>

#include "ops/moe/operands.h"
#include "ops/moe/shape.h"
#include "plan/call.h"
#include "support/arithmetic.h"

namespace tilewright::moe {

// A scale that is taken from the whole call keeps it in one batch.
inline int64_t max_batch_tokens(const Shape& shape, int64_t tokens_that_fit) {
  return shape.scaling == tw::Scaling::tensor ? kLargestSize : std::max<int64_t>(tokens_that_fit, 1);
}

// Calls run(batch, its tokens) for nearly equal runs of a call's tokens, so that the workspace need hold only one.
template <class Run>
void for_each_batch(const Call& call, int64_t tokens, int64_t max_tokens, const Run& run) {
  if (tokens <= max_tokens) return run(call, tokens);
  const int64_t batch_tokens = ceil_div(tokens, ceil_div(tokens, max_tokens));
  for (int64_t first = 0; first < tokens; first += batch_tokens) {
    const int64_t count = std::min(batch_tokens, tokens - first);
    std::array<Tensor, kMaxOperands> rows;
    Call batch = call;
    for (const int operand : {kX, kLogits, kExpertIds, kExpertWeights, kOut}) {
      if (call.operands[operand] == nullptr) continue;
      rows[operand] = call[operand].slice(0, first, count);
      batch.operands[operand] = &rows[operand];
    }
    run(batch, count);
  }
}

}  // namespace tilewright::moe
