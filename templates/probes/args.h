#pragma once

#include "templates/common/types.h"

namespace tw {

// Two waves even on CDNA, so that a barrier has work to do.
constexpr int kProbeThreads = 128;
constexpr int kProbeSharedBytes = kProbeThreads * 32;

// Each thread has a run of words in both arrays. The outputs start as zeros.
struct ProbeArgs {
  const uint32* inputs;
  uint32* outputs;
};

}  // namespace tw
