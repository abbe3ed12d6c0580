#pragma once

#include <deque>

#include "engine/collectives/links.h"
#include "engine/config/run_options.h"
#include "engine/run/blueprint.h"
#include "plan/runtime.h"

namespace tilewright {

// Gives every operation its plan, compiling and checking on all cores. Throws for the first that has none. All
// linked ranks must call it.
void prepare_all(Runtime& runtime, std::deque<Operation>& operations, const StartupProgress& progress,
                 const Links& links = {});

}  // namespace tilewright
