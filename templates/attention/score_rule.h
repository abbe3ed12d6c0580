#pragma once

#include "templates/attention/args.h"
#include "templates/common/numeric.h"

namespace tw {

// Turns one query's products with its keys into scores in base 2: scale, then soft cap, then ALiBi.
template <class Spec>
class ScoreRule {
 public:
  // Whether a score is only its product times `scale`.
  static constexpr bool kLinear = !Spec::kSoftcap && !Spec::kAlibi;

  ScoreRule() = default;
  TW_DEVICE ScoreRule(const AttentionArgs& args, int head, int position, int kv_len)
      : position_(position), first_key_(args.mask.first_key(position)), end_key_(args.mask.end_key(position, kv_len)) {
    const float scale = args.softmax_scale * (args.k_scale == nullptr ? 1.0F : *args.k_scale);
    scale_ = Spec::kSoftcap ? scale / args.softcap : scale * kLog2E;
    cap_ = args.softcap * kLog2E;
    if constexpr (Spec::kAlibi) slope_ = args.alibi[head] * kLog2E;
  }

  TW_DEVICE float scale() const { return scale_; }

  TW_DEVICE float score(float product, int key) const {
    float result = product * scale_;
    if constexpr (Spec::kSoftcap) result = cap_ * tanh_accurate(result);
    if constexpr (Spec::kAlibi) result -= slope_ * absolute(static_cast<float>(position_ - key));
    return result;
  }

  TW_DEVICE float masked(float score, int key) const {
    return key >= first_key_ && key < end_key_ ? score : -infinity();
  }

 private:
  int position_ = 0, first_key_ = 0, end_key_ = 0;
  float scale_ = 0, cap_ = 0, slope_ = 0;
};

}  // namespace tw
