#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/layers/basic.h"
#include "engine/layers/linear.h"
#include "engine/layers/sublayer.h"

namespace tilewright {

// A head's sizes are multiples of this, so that every part of the stacked projection is aligned.
constexpr int64_t kDeltaNetDimUnit = 8;

struct DeltaNetSpec {
  int64_t hidden = 0;
  int64_t k_heads = 0, heads = 0;  // of q and k, and of v
  int64_t head_dim = 0, v_dim = 0;
  int64_t conv_width = 0;
  float epsilon = 0;
  // The checkpoint has in_proj_qkvz and in_proj_ba, with the rows of each key head together. Otherwise it has
  // in_proj_qkv, in_proj_z, in_proj_b and in_proj_a.
  bool is_interleaved = false;
};

// Gated DeltaNet, a linear attention with a state of fixed size in place of a KV cache:
//
//   q, k, v, z, b, a = in_proj(x);   x = out_proj(rmsnorm(delta_rule(causal_conv(q, k, v), a, b)) * silu(z))
//
// The ranks of an attention group shard the heads, and replicate the key heads if there are too few.
class GatedDeltaNet final : public Sublayer {
 public:
  GatedDeltaNet(ModelBuilder& builder, const std::string& module, const DeltaNetSpec& spec);

  Layout layout() const override { return Layout::grouped; }
  // b and a need 16 bits.
  ActivationFormat input_format() const override { return {}; }
  void operator()(const Step& step, const Activations& x, const Tensor& out) const override;

 private:
  const Operation& delta_rule_op(ModelBuilder& builder, Launched launched) const;
  // Gives q, k and v at the columns that they have in `projected`.
  Tensor convolve(const Step& step, const Tensor& projected) const;
  int64_t conv_channels() const;

  DeltaNetSpec spec_;
  Range k_heads_, heads_;
  std::optional<Linear> ba_proj_;  // unless they are parts of in_proj_
  Linear in_proj_;
  const Tensor& projected_;

  const Operation& conv_;
  const Tensor& conv_weight_;
  const Tensor& conv_states_;
  const Tensor& convolved_;

  const Operation& prefill_;
  const Operation& decode_;
  const Tensor& a_log_;
  const Tensor& dt_bias_;
  const Tensor& states_;
  const Tensor& attn_output_;

  Linear out_proj_;
  const Operation& norm_;
  const Tensor& norm_weight_;
  ActivationBuffer gated_;
};

}  // namespace tilewright
