// Includes the file that HWY_TARGET_INCLUDE names once more for each instruction set; see simd-inl.h.
#include "backends/cpu/targets.h"

// Highway reads the list of targets as it is included.
#include <hwy/foreach_target.h>
