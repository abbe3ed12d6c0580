#pragma once

#include <span>

#include "ops/checking/verdict.h"
#include "ops/kernel.h"

namespace tilewright {

// Runs a config's binaries on its probe, in this process, and compares the outputs with the reference. `functions` are
// its sources, loaded.
Verdict run_self_check(Device& device, const Kernel& kernel, const Problem& problem, const Params& params,
                       std::span<const Function> functions);

}  // namespace tilewright
