#pragma once

#include "plan/kernel.h"

namespace tilewright::attention {

// Serves both `attention` and `decode`.
const Kernel& simd_kernel();

}  // namespace tilewright::attention
