#pragma once

#include <cstdint>
#include <string>

#include "engine/layers/basic.h"
#include "engine/layers/linear.h"
#include "engine/layers/paged_attention.h"
#include "engine/layers/sublayer.h"

namespace tilewright {

// An RMS norm over each head of q and of k, before RoPE.
enum class QkNorm { none, learned, weightless };

struct AttentionSpec {
  int64_t hidden = 0, heads = 0, kv_heads = 0, head_dim = 0;
  RopeSpec rope;
  LocalMask mask;
  bool qkv_bias = false, out_bias = false;
  bool sinks = false;  // a learned score for each head, which joins its softmax
  QkNorm qk_norm = QkNorm::none;
  float epsilon = 0;                     // of that norm
  const Tensor* query_scales = nullptr;  // fp32 [positions, 1]
};

// x = o_proj(attention(q_proj(x), k_proj(x), v_proj(x))), with GQA. The ranks of an attention group shard the heads,
// and replicate the KV heads if there are too few.
class SelfAttention final : public Sublayer {
 public:
  SelfAttention(ModelBuilder& builder, const std::string& module, const AttentionSpec& spec);

  Layout layout() const override { return Layout::grouped; }
  ActivationFormat input_format() const override { return qkv_proj_.input_format(); }
  void operator()(const Step& step, const Activations& x, const Tensor& out) const override;

 private:
  AttentionSpec spec_;
  Range heads_, kv_heads_;
  Linear qkv_proj_;
  const Operation* scale_queries_ = nullptr;
  Linear o_proj_;
  PagedAttention attention_;
  const Tensor& qkv_;
  ActivationBuffer attn_output_;
};

}  // namespace tilewright
