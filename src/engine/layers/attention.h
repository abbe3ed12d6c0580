#pragma once

#include <cstdint>
#include <string>

#include "engine/blueprint.h"
#include "engine/layers/linear.h"
#include "engine/step.h"

namespace tilewright {

struct HeadShape {
  int64_t heads, kv_heads, head_dim;
};

// One layer's paged KV cache, and causal attention over it.
class PagedAttention {
 public:
  // `rotary` comes from rotary_table.
  PagedAttention(Blueprint& blueprint, const std::string& module, const HeadShape& shape, const Tensor& rotary);

  // Rotates q and k, adds k and v to the cache, and attends. All are [tokens, their heads, head_dim].
  void operator()(const Step& step, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out) const;

 private:
  const Operation& rope_;
  const Operation& mixed_;
  const Operation& decode_;
  const Tensor& rotary_;
  const Tensor& keys_;
  const Tensor& values_;
};

// x = o_proj(attention(q_proj(x), k_proj(x), v_proj(x))), with grouped heads.
class SelfAttention {
 public:
  SelfAttention(Blueprint& blueprint, const std::string& module, int64_t hidden, const HeadShape& shape,
                const Tensor& rotary);

  void operator()(const Step& step, const Tensor& x) const;

 private:
  HeadShape shape_;
  Linear project_in_;
  PagedAttention attention_;
  Linear project_out_;
  const Tensor& qkv_;
  const Tensor& attended_;
};

}  // namespace tilewright
