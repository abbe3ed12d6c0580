#pragma once

#include "ops/attention/gpu/tiling.h"
#include "plan/kernel.h"

namespace tilewright::attention {

// Each of these is an op's whole list of kernels.

// `decode`: long sequences split their keys among blocks, and a last launch merges the splits.
std::vector<const Kernel*> decode_kernels();

// `attention`: one launch for a mixed batch; or, with `decode_apart`, its short sequences as in `decode`, on the
// defaults of Tiling::decode_tiling.
std::vector<const Kernel*> unified_kernels();

}  // namespace tilewright::attention
