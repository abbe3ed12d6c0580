#pragma once

#include "plan/kernel.h"

namespace tilewright::moe {

const Kernel& simd_kernel();

}  // namespace tilewright::moe
