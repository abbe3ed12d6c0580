#pragma once

#include <memory>

#include "backends/device.h"

namespace tilewright {

// The host's processor. Its info().compute_units is the number of threads that its kernels use.
std::unique_ptr<Device> open_cpu_device();

}  // namespace tilewright
