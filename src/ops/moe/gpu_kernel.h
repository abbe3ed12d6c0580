#pragma once

#include "ops/kernel.h"

namespace tilewright::moe {

const Kernel& matrix_kernel();
const Kernel& portable_kernel();

}  // namespace tilewright::moe
