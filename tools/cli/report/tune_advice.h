#pragma once

#include <string>

#include "core/device_info.h"
#include "engine/config/deployment.h"

namespace tilewright {
class Engine;
}

namespace tilewright::cli {

// A line that counts the engine's kernels by rung. If tuning could change any, it ends with the command that does so.
// `model` and `deployment` are as the user gave them.
std::string describe_kernels(const Engine& engine, const DeviceInfo& device, const std::string& model,
                             const Deployment& deployment);

}  // namespace tilewright::cli
