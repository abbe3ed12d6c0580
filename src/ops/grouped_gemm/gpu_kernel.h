#pragma once

#include "ops/kernel.h"

namespace tilewright::grouped_gemm {

const Kernel& matrix_kernel();
const Kernel& portable_kernel();

}  // namespace tilewright::grouped_gemm
