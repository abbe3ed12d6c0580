#pragma once

// out = x * the token's scale + y, in FP32. With neither a scale nor y, it copies between any strides.
//
//   scale_add:tokens=T,hidden=H   optional: scale (none; or token, table), add (1), heads (0), dtype (bf16; or fp16),
//                                           align
//
// With heads=N, each token has N rows: x, y and out are [tokens, N, hidden].
namespace tilewright::scale_add {

enum Operand {
  kX,         // [tokens, hidden]
  kScales,    // scale=token: fp32 [tokens, 1]; scale=table: fp32 [any length, 1]
  kScaleIds,  // scale=table: int32 [tokens], rows of kScales
  kY,         // add=1: [tokens, hidden]; a stride of 0 between tokens makes it a bias
  kOut,       // [tokens, hidden]; may be x or y
};

enum Size { kTokens, kTableRows };

}  // namespace tilewright::scale_add
