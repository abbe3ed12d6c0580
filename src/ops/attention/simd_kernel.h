#pragma once

#include "ops/kernel.h"

namespace tilewright::attention {

// Serves both `attention` and `decode`.
const Kernel& simd_kernel();

}  // namespace tilewright::attention
