#pragma once

#include "plan/declaration.h"

// A layer of gated experts: out = the sum over a token's experts of weight * down(act_and_mul(gate(x), up(x))), where
// each projection may have a bias. With FP8 weights, x and the activations are quantised on the way, as `quantize`
// does: in blocks, or as the key `activations` says. With activations=fp4 they are quantised as `gemm`'s a is. Experts
// that this call doesn't own add nothing.
//
// Besides the keys of `gemm`: router (softmax; or sigmoid, given) and renormalize (1). With router=given, the ids and
// the weights are inputs, and there are no logits. x and out have out_dtype, which is 16-bit.
namespace tilewright::moe {

enum Operand {
  kX,
  kLogits,
  kGate,
  kUp,
  kDown,
  kGateScales,
  kUpScales,
  kDownScales,
  kExpertIds,
  kExpertWeights,
  kOut,
  kGateBias,
  kUpBias,
  kDownBias,
  kXScale,
  kDownInputScale
};
enum Size { kTokens };

inline Declaration declaration() {
  const std::vector operands{
      reads(kX, "x", "dtype", "tokens hidden").aligned().only("weights=packed"),
      reads(kX, "x", "out_dtype", "tokens hidden").aligned(),
      reads(kLogits, "logits", "logits_dtype", "tokens experts").only("router!=given"),
      // These two may be slices of one tensor.
      reads(kGate, "gate", "uint8", "local_experts inter/16 hidden_panel_bytes")
          .aligned(Aligned::fully)
          .only("weights=packed"),
      reads(kGate, "gate", "dtype", "local_experts inter hidden").aligned(),
      reads(kUp, "up", "uint8", "local_experts inter/16 hidden_panel_bytes")
          .aligned(Aligned::fully)
          .only("weights=packed"),
      reads(kUp, "up", "dtype", "local_experts inter hidden").aligned(),
      reads(kDown, "down", "uint8", "local_experts hidden/16 inter_panel_bytes")
          .aligned(Aligned::fully)
          .only("weights=packed"),
      reads(kDown, "down", "dtype", "local_experts hidden inter").aligned(),
      reads(kGateScales, "gate_scales", "fp32", "local_experts 1 1").only("dtype=fp8 weights=fp8_tensor"),
      reads(kGateScales, "gate_scales", "fp32", "local_experts inter 1").only("dtype=fp8 weights=fp8_channel"),
      reads(kGateScales, "gate_scales", "fp32", "local_experts inter/block hidden/block").only("dtype=fp8"),
      reads(kUpScales, "up_scales", "fp32", "local_experts 1 1").only("dtype=fp8 weights=fp8_tensor"),
      reads(kUpScales, "up_scales", "fp32", "local_experts inter 1").only("dtype=fp8 weights=fp8_channel"),
      reads(kUpScales, "up_scales", "fp32", "local_experts inter/block hidden/block").only("dtype=fp8"),
      reads(kDownScales, "down_scales", "fp32", "local_experts 1 1").only("dtype=fp8 weights=fp8_tensor"),
      reads(kDownScales, "down_scales", "fp32", "local_experts hidden 1").only("dtype=fp8 weights=fp8_channel"),
      reads(kDownScales, "down_scales", "fp32", "local_experts hidden/block inter/block").only("dtype=fp8"),
      // Best first; the lowest id wins a tie.
      writes(kExpertIds, "expert_ids", "int32", "tokens top_k").only("router!=given"),
      reads(kExpertIds, "expert_ids", "int32", "tokens top_k").only("router=given"),
      writes(kExpertWeights, "expert_weights", "fp32", "tokens top_k").only("router!=given"),
      reads(kExpertWeights, "expert_weights", "fp32", "tokens top_k").only("router=given"),
      writes(kOut, "out", "out_dtype", "tokens hidden").may_be(kX),
      reads(kGateBias, "gate_bias", "bias_dtype", "local_experts inter").only("bias=1"),
      reads(kUpBias, "up_bias", "bias_dtype", "local_experts inter").only("bias=1"),
      reads(kDownBias, "down_bias", "bias_dtype", "local_experts hidden").only("bias=1"),
      reads(kXScale, "x_scale", "fp32", "1 1").only("activations=fp4 weights=nvfp4"),
      reads(kXScale, "x_scale", "fp32", "1 1").only("activations=static"),
      reads(kDownInputScale, "down_input_scale", "fp32", "1 1").only("activations=fp4 weights=nvfp4"),
      reads(kDownInputScale, "down_input_scale", "fp32", "1 1").only("activations=static"),
  };
  return {operands, {{"tokens"}}};
}

}  // namespace tilewright::moe
