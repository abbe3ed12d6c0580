#pragma once

#include <cmath>
#include <numbers>

#include "core/problem.h"
#include "templates/small/activation_constants.h"

namespace tilewright::small {

// The key `act`.
inline KeySpec activation_key() { return word_key("act", "silu", {"silu", "gelu", "gelu_tanh"}); }

inline tw::Activation activation_of(const Problem& problem) {
  const std::string& word = problem.word("act");
  if (word == "silu") return tw::Activation::silu;
  return word == "gelu" ? tw::Activation::gelu : tw::Activation::gelu_tanh;
}

inline double reference_activation(tw::Activation kind, double x) {
  if (kind == tw::Activation::silu) return x / (1 + std::exp(-x));
  if (kind == tw::Activation::gelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  // x (1 + tanh(u)) / 2, in a form that doesn't cancel.
  const double u = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return x / (1 + std::exp(-2 * u));
}

}  // namespace tilewright::small
