#pragma once

// Joins two attention results over disjoint keys into the result over all of them. The outputs may be either input.
//
//   merge:tokens=T,heads=H,v_dim=D   optional: dtype (bf16; or fp16, fp32), out_dtype (dtype), align
namespace tilewright::merge {

enum Operand {
  kA,     // [tokens, heads, v_dim]; a row whose lse is -inf is empty, and is not read
  kALse,  // fp32 [tokens, heads]
  kB,     // as kA
  kBLse,
  kOut,
  kLse,
};

enum Size { kTokens };

}  // namespace tilewright::merge
