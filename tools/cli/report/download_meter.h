#pragma once

#include "engine/config/run_options.h"
#include "hub/hub_repository.h"

namespace tilewright::cli {

// Shows each download on standard error: a line that updates on a terminal, or else a line for each tenth.
DownloadProgress download_meter();
// The same for the stages of an engine's start-up.
StartupProgress startup_meter();

}  // namespace tilewright::cli
