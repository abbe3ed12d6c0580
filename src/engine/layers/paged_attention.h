#pragma once

#include <cstdint>
#include <string>

#include "engine/layers/rotary.h"
#include "engine/run/blueprint.h"
#include "engine/run/step.h"

namespace tilewright {

// Which earlier keys a query sees. Zero means no limit.
struct Reach {
  int64_t window = 0;  // its own key included
  int64_t chunk = 0;   // those in its own aligned chunk
};

// One rank's share of a layer's attention.
struct PagedShape {
  int64_t heads, kv_heads, head_dim;
  // If not zero, the values have this size, and are also the start of their key: a slot holds [value, key].
  int64_t latent = 0;
  Reach reach;
  float scale = 0;  // of the scores; zero means 1 / sqrt(head_dim)
};

// One layer's paged KV cache, and causal attention over it. Tensors are [tokens, their heads, their size].
class PagedAttention {
 public:
  PagedAttention(Blueprint& blueprint, const std::string& module, const PagedShape& shape, const Rotation& rotation);

  // Rotates q and k, and adds k and v to the cache.
  void append(const Step& step, const Tensor& q, const Tensor& k, const Tensor& v) const;
  // With a latent, q has latent + head_dim values a head.
  void attend(const Step& step, const Tensor& q, const Tensor& out) const;

 private:
  PagedShape shape_;
  const Tensor* rotary_;
  const Operation& rope_;
  const Operation& mixed_;
  const Operation& decode_;
  const Tensor& keys_;
  const Tensor* values_;  // null with a latent
  // Of an FP8 cache. A latent is part of its key, and has the same scale.
  const Tensor* k_scale_;
  const Tensor* v_scale_;
};

// As a bound, this list has the most sequences, the longest chunk and the most tokens of a step, all at once.
std::string longest_chunks(const EngineLimits& limits);

}  // namespace tilewright
