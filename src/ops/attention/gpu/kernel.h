#pragma once

#include "plan/kernel.h"

// Each op's kernels, in the order of the tiers.
namespace tilewright::attention {

// `decode`: split-KV spreads a long sequence over several blocks, and a last launch merges the splits.
std::vector<const Kernel*> decode_kernels();

// `attention`: one launch for a mixed batch; or, with `decode_apart`, its short sequences as in `decode`.
std::vector<const Kernel*> unified_kernels();

}  // namespace tilewright::attention
