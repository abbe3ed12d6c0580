#pragma once

#include <span>

#include "plan/checking/verdict.h"
#include "plan/kernel.h"

namespace tilewright {

// Runs a config's binaries on its self-check case, in this process, and compares the outputs with the reference.
// `functions` are its sources, loaded.
Verdict run_self_check(Device& device, const Kernel& kernel, const Problem& problem, const Params& params,
                       std::span<const Function> functions);

}  // namespace tilewright
