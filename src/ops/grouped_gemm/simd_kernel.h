#pragma once

#include "ops/kernel.h"

namespace tilewright::grouped_gemm {

const Kernel& simd_kernel();

}  // namespace tilewright::grouped_gemm
