#pragma once

#include "ops/gemm/gpu/workload.h"
#include "plan/typed_config.h"

namespace tilewright::gemm {

// For templates/gemm/portable/kernel.h.
struct PortableConfig {
  TW_PARAMETER(rows, 1, 2, 4, 8, 16);  // of one lane's outputs
  TW_PARAMETER(columns, 1, 2, 4, 8);
  TW_PARAMETER(waves, 1, 2, 4, 8);  // side by side along N
};

PortableConfig default_portable_config(const Workload& workload);

}  // namespace tilewright::gemm
