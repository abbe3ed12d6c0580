#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/layers/basic.h"
#include "engine/layers/layer.h"
#include "engine/layers/linear.h"
#include "engine/layers/paged_attention.h"

namespace tilewright {

struct LatentSpec {
  int64_t key_dim() const { return qk_nope_head_dim + rotary_dim; }

  int64_t hidden, heads;
  int64_t q_rank;  // zero if q is projected in one step
  int64_t latent;
  int64_t qk_nope_head_dim, rotary_dim;  // the two parts of a head's query and key
  int64_t v_dim;
  Rotation rotation;
  float scale;  // of the scores
};

// What a step has made of x.
struct LatentInputs {
  Tensor q;                    // [tokens, heads, key_dim]
  Tensor latent, rotated_key;  // [tokens, their size]
};

// Attention over the cached latents themselves: the matrices that would make keys and values of them are applied to the
// queries and the results instead, a head at a time. They are held in 16 bits.
class AbsorbedAttention {
 public:
  // `kv_b` is this rank's rows of kv_b_proj, for `heads` heads.
  AbsorbedAttention(Blueprint& blueprint, const LatentSpec& spec, int64_t heads, const WeightSource& kv_b);

  void operator()(const Step& step, const PagedAttention& cache, const Tensor& q, const Tensor& out) const;

 private:
  LatentSpec spec_;
  const Operation& absorb_;
  const Operation& copy_rotated_;
  const Operation& release_;
  const Tensor& to_latent_;
  const Tensor& to_values_;
  const Tensor& queries_;
  const Tensor& attended_;
};

// Attention over keys and values made from the step's own latents, with far fewer products for each pair of tokens. It
// reads no cache, so it serves steps in which every sequence is new.
class ExpandedAttention {
 public:
  ExpandedAttention(Blueprint& blueprint, const LatentSpec& spec, int64_t heads, const WeightSource& kv_b);

  void operator()(const Step& step, const LatentInputs& inputs, const Tensor& out) const;

 private:
  LatentSpec spec_;
  Linear expand_;
  const Operation& copy_plain_;
  const Operation& copy_rotated_;
  const Operation& attention_;
  const Tensor& expanded_;
  const Tensor& keys_;
  const Tensor& slots_;
};

// DeepSeek's multi-head latent attention. A token caches one latent and one rotated key, which all heads share. The
// ranks of an attention group split the heads, and each holds the whole cache.
class LatentAttention final : public Layer {
 public:
  LatentAttention(Blueprint& blueprint, const std::string& module, const LatentSpec& spec);

  Layout layout() const override { return Layout::grouped; }
  void operator()(const Step& step, const Tensor& x) const override;

 private:
  LatentInputs project(const Step& step, const Tensor& x) const;

  LatentSpec spec_;
  Range heads_;
  Linear compress_;
  std::optional<RmsNorm> q_norm_;
  Linear project_q_;
  RmsNorm latent_norm_;
  PagedAttention cache_;
  AbsorbedAttention absorbed_;
  std::optional<ExpandedAttention> expanded_;
  Linear project_out_;
  const Tensor& compressed_;  // [tokens, q_rank + latent + rotary_dim]
  const Tensor& q_;
  const Tensor& attended_;
};

}  // namespace tilewright
