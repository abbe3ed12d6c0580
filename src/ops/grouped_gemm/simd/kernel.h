#pragma once

#include "plan/kernel.h"

namespace tilewright::grouped_gemm {

const Kernel& simd_kernel();

}  // namespace tilewright::grouped_gemm
