#pragma once

#include "ops/attention/tiling.h"
#include "ops/kernel.h"

namespace tilewright::attention {

// `decode`: long sequences split their keys among blocks, and a last launch merges the splits.
std::unique_ptr<Kernel> decode_kernel(std::string_view name, const Tiling& tiling);

// `attention`: one launch for a mixed batch; or, with `decode_apart`, its short sequences as in `decode`, on the
// defaults of `decode_tiling`.
std::unique_ptr<Kernel> unified_kernel(std::string_view name, const Tiling& tiling, const Tiling& decode_tiling);

// An op's whole list of kernels.
std::vector<const Kernel*> with_simd_kernel(std::span<const std::unique_ptr<Kernel>> gpu_kernels);

}  // namespace tilewright::attention
