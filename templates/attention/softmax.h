#pragma once

#include "templates/common/numeric.h"

namespace tw {

// One row's softmax over scores that arrive in parts. Scores are in base 2.
struct OnlineSoftmax {
  // Weights reach 2^7, which keeps small ones clear of fp16's subnormals.
  static constexpr float kHeadroom = 7;
  // A kernel may let them grow by this many more doublings, and so seldom has to correct its sums.
  static constexpr float kSlack = 4;

  float level = -infinity();  // the score whose weight is 1
  float sum = 0;              // of the weights so far

  TW_DEVICE bool overflows(float score) const { return score > level + (kHeadroom + kSlack); }

  // Makes room for scores up to `highest`. Returns what earlier weights must be multiplied by.
  TW_DEVICE float admit(float highest) { return raise_to(highest - kHeadroom); }

  TW_DEVICE float raise_to(float new_level) {
    const float old_level = level;
    level = float_max(level, new_level);
    const float correction = weight(old_level);
    sum *= correction;
    return correction;
  }

  // A row with no visible key has a level of -inf; subtracting that would give NaN.
  TW_DEVICE float finite_level() const { return level == -infinity() ? 0.0F : level; }
  TW_DEVICE float weight(float score) const { return exp2_fast(score - finite_level()); }

  TW_DEVICE float add(float score) { return add_scaled(score, 1); }

  // Adds the score `product * scale`, with one FMA.
  TW_DEVICE float add_scaled(float product, float scale) {
    const float result = exp2_fast(product * scale - finite_level());
    sum += result;
    return result;
  }

  // An empty row gives zeros, and a log-sum-exp of -inf.
  TW_DEVICE float normaliser() const { return sum == 0 ? 0.0F : 1.0F / sum; }
  TW_DEVICE float log_sum_exp() const { return sum == 0 ? -infinity() : (level + log2_fast(sum)) * kLn2; }
};

}  // namespace tw
