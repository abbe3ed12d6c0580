#pragma once

#include "ops/kernel.h"

namespace tilewright::gemm {

const Kernel& simd_kernel();

}  // namespace tilewright::gemm
