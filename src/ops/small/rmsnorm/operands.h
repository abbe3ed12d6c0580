#pragma once

// out = x / sqrt(mean(x^2) + epsilon) * weight, row by row, in FP32.
//
//   rmsnorm:tokens=T,hidden=H   optional: dtype (bf16; or fp16), residual (0), heads (0), align
//
// With heads=N, each token has N rows: x, residual and out are [tokens, N, hidden].
namespace tilewright::rmsnorm {

enum Operand {
  kX,         // [tokens, hidden]
  kWeight,    // [hidden]
  kResidual,  // residual=1: [tokens, hidden]; x is added to it in place, and that rounded sum is normalised
  kOut,       // [tokens, hidden]; may be x
};

enum Scalar { kEpsilon };

enum Size { kTokens };

}  // namespace tilewright::rmsnorm
