#pragma once

#include "ops/gemm/gpu/tiling.h"

namespace tilewright::gemm {

// Encodes the tensor maps of each call, and starts as many clusters as run at once.
GpuTiling::Launch hopper_launch(const Workload& workload, const Params& params, Device& device, Function function);

}  // namespace tilewright::gemm
