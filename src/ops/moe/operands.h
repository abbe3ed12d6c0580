#pragma once

// A layer of gated experts: out = the sum over a token's experts of weight * down(silu(gate(x)) * up(x)). With FP8
// weights, x and the activations are quantised on the way. Experts that this call doesn't own add nothing.
//
// Besides the keys of `gemm`: router (softmax; or sigmoid, given) and renormalize (1). With router=given, the ids and
// the weights are inputs, and there are no logits. x and out have out_dtype, which is 16-bit.
namespace tilewright::moe {

enum Operand {
  kX,              // [tokens, hidden]
  kLogits,         // fp32 [tokens, experts]
  kGate,           // [local_experts, inter, hidden]; it and kUp may be slices of one tensor
  kUp,             // [local_experts, inter, hidden]
  kDown,           // [local_experts, hidden, inter]
  kGateScales,     // FP8 only: fp32 [local_experts, ceil(inter / block), ceil(hidden / block)]
  kUpScales,       // as kGateScales
  kDownScales,     // FP8 only: fp32 [local_experts, ceil(hidden / block), ceil(inter / block)]
  kExpertIds,      // int32 [tokens, top_k], best first; the lowest id wins a tie
  kExpertWeights,  // fp32 [tokens, top_k]
  kOut,            // [tokens, hidden]; may be x
};

enum Size { kTokens };

}  // namespace tilewright::moe
