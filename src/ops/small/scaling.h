#pragma once

#include <string_view>

#include "templates/small/scaling.h"

namespace tilewright::small {

// From a value of the key `granularity` or `activations`.
constexpr tw::Scaling scaling_named(std::string_view word) {
  if (word == "block") return tw::Scaling::block;
  if (word == "token") return tw::Scaling::token;
  return word == "tensor" ? tw::Scaling::tensor : tw::Scaling::given;
}

}  // namespace tilewright::small
