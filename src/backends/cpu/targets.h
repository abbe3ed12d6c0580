#pragma once

// Comes before any other Highway header. Each target compiles every kernel once more, so we keep AVX-512, AVX2, NEON
// and a generic one. SVE and RVV vectors have no size, which rules out the arrays of accumulators that kernels use.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)

#include <hwy/targets.h>
