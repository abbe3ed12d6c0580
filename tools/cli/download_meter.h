#pragma once

#include "engine/hub/hub_repository.h"

namespace tilewright::cli {

// Shows each download on standard error: a line that updates on a terminal, or else a line for each tenth.
DownloadProgress download_meter();

}  // namespace tilewright::cli
