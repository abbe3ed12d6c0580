#pragma once

#include "core/dtype.h"
#include "templates/formats/fp8_scale.h"

namespace tilewright::small {

// What quantising maps a block's largest magnitude to.
constexpr float quant_max(DType fp8) {
  return fp8 == DType::e4m3fn ? tw::kQuantMax<tw::e4m3fn> : tw::kQuantMax<tw::e4m3fnuz>;
}

}  // namespace tilewright::small
