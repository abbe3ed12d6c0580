#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/device.h"

namespace tilewright {

// "cuda:N", "hip:N" (N may be left out), "emu:ARCH" or "cpu". An empty name means the first GPU, or else `cpu`.
std::unique_ptr<Device> open_device(std::string_view name);

struct DeviceListing {
  DeviceInfo info;       // only its name and platform, if unusable
  std::string unusable;  // the reason, or empty
};

// Every GPU (or why a vendor has none), `cpu`, and `emu` for each known target.
std::vector<DeviceListing> list_devices();

}  // namespace tilewright
