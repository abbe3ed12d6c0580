#pragma once

// out = act(gate) * up, in FP32.
//
//   activation:tokens=T,inter=I   optional: act (silu; or gelu, gelu_tanh), dtype (bf16; or fp16), align
namespace tilewright::activation {

enum Operand {
  kGate,  // [tokens, inter]
  kUp,    // [tokens, inter]
  kOut,   // [tokens, inter]; may be gate or up
};

enum Size { kTokens };

}  // namespace tilewright::activation
