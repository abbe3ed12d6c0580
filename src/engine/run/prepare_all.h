#pragma once

#include <deque>

#include "engine/collectives/communicators.h"
#include "engine/config/run_options.h"
#include "engine/run/model_builder.h"
#include "plan/runtime.h"

namespace tilewright {

// Gives every operation its plan, compiling and checking on all cores. Throws for the first that has none. All ranks
// must call it.
void prepare_all(Runtime& runtime, std::deque<Operation>& operations, const StartupProgress& progress,
                 const Communicators& comms = {});

}  // namespace tilewright
