#pragma once

#include <filesystem>
#include <memory>

#include "backends/gpu/gpu_driver.h"

namespace tilewright {

// An empty path means the installed driver. Throws `unsupported` if there is no driver or it has no device.
// A device adopts the context that is current when it opens, if that is on the same card, or else the primary one.
std::unique_ptr<GpuDriver> load_cuda_driver(const std::filesystem::path& library = {});

}  // namespace tilewright
