#pragma once

#include "ops/kernel.h"

namespace tilewright::gemm {

const Kernel& matrix_kernel();
const Kernel& portable_kernel();

}  // namespace tilewright::gemm
