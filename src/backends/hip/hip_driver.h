#pragma once

#include <filesystem>
#include <memory>

#include "backends/gpu/gpu_driver.h"

namespace tilewright {

// An empty path means the runtime that the process has loaded, since streams and memory can't pass between two, or
// else the first one found. Throws `unsupported` if there is no runtime or it has no device.
std::unique_ptr<GpuDriver> load_hip_driver(const std::filesystem::path& library = {});

}  // namespace tilewright
