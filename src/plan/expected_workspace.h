#pragma once

#include <cstddef>

#include "configs/database.h"
#include "core/device_info.h"
#include "core/problem.h"

namespace tilewright {

// The workspace of the plan that `prepare` would make if each bucket's first valid rung passed. It compiles nothing,
// and the device need not be present.
size_t expected_workspace_bytes(const Problem& problem, const DeviceInfo& device, ConfigDatabase& configs);

}  // namespace tilewright
