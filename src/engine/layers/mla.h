#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/layers/basic.h"
#include "engine/layers/linear.h"
#include "engine/layers/paged_attention.h"
#include "engine/layers/sublayer.h"

namespace tilewright {

struct MlaSpec {
  int64_t qk_head_dim() const { return qk_nope_head_dim + qk_rope_head_dim; }

  int64_t hidden, heads;
  int64_t q_lora_rank;  // zero if q is projected in one step
  int64_t kv_lora_rank;
  int64_t qk_nope_head_dim, qk_rope_head_dim;  // the two parts of a head's query and key
  int64_t v_head_dim;
  RopeSpec rope;
  float scale;  // the softmax scale
};

// The projections of x.
struct MlaInputs {
  Tensor q;           // [tokens, heads, qk_head_dim]
  Tensor kv_c, k_pe;  // [tokens, kv_lora_rank], [tokens, qk_rope_head_dim]
};

// The absorbed form: MQA over the cached latents. The up-projections W_UK and W_UV are applied to the queries and the
// outputs instead of the cache, as batched GEMMs over the heads. They are held in 16 bits.
class AbsorbedAttention {
 public:
  // `kv_b` is this rank's rows of kv_b_proj, for `heads` heads.
  AbsorbedAttention(ModelBuilder& builder, const MlaSpec& spec, int64_t heads, const WeightSource& kv_b);

  void operator()(const Step& step, const PagedAttention& cache, const Tensor& q, const Tensor& out) const;

 private:
  MlaSpec spec_;
  const Operation& q_up_gemm_;
  const Operation& copy_rope_;
  const Operation& v_up_gemm_;
  const Tensor& w_uk_;
  const Tensor& w_uv_;
  const Tensor& queries_;
  const Tensor& attn_output_;
};

// The expanded form: MHA over keys and values up-projected from the step's own latents, with far fewer FLOPs for each
// pair of tokens. It reads no cache, so it serves prefills with no cached prefix.
class ExpandedAttention {
 public:
  ExpandedAttention(ModelBuilder& builder, const MlaSpec& spec, int64_t heads, const WeightSource& kv_b);

  void operator()(const Step& step, const MlaInputs& inputs, const Tensor& out) const;

 private:
  MlaSpec spec_;
  Linear kv_b_proj_;
  const Operation& copy_nope_;
  const Operation& copy_rope_;
  const Operation& attention_;
  const Tensor& expanded_;
  const Tensor& keys_;
  const Tensor& slots_;
};

// DeepSeek's multi-head latent attention (MLA). A token caches one latent (kv_c) and one RoPE key (k_pe), which all
// heads share. The ranks of an attention group shard the heads, and each holds the whole cache.
class MlaAttention final : public Sublayer {
 public:
  MlaAttention(ModelBuilder& builder, const std::string& module, const MlaSpec& spec);

  Layout layout() const override { return Layout::grouped; }
  void operator()(const Step& step, const Tensor& x) const override;

 private:
  MlaInputs project(const Step& step, const Tensor& x) const;

  MlaSpec spec_;
  Range heads_;
  Linear qkv_a_proj_;
  std::optional<RmsNorm> q_a_norm_;
  Linear q_proj_;
  RmsNorm kv_a_norm_;
  PagedAttention cache_;
  AbsorbedAttention absorbed_;
  std::optional<ExpandedAttention> expanded_;
  Linear o_proj_;
  const Tensor& qkv_a_;  // [tokens, q_lora_rank + kv_lora_rank + qk_rope_head_dim]
  const Tensor& q_;
  const Tensor& attn_output_;
};

}  // namespace tilewright
