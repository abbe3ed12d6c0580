#pragma once

#include "core/dtype.h"
#include "templates/small/args.h"

namespace tilewright::small {

// What quantising maps a block's largest magnitude to.
constexpr float largest_code(DType fp8) {
  return fp8 == DType::e4m3fn ? tw::kLargestCode<tw::e4m3fn> : tw::kLargestCode<tw::e4m3fnuz>;
}

}  // namespace tilewright::small
