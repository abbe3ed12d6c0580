#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/device.h"

namespace tilewright {

// "cuda:N", "hip:N" (N may be left out), "emu:ARCH" or "cpu". An empty name means the first GPU, or else `cpu`.
std::unique_ptr<Device> open_device(std::string_view name);

// The device that another process has open under that name. There a GPU may have another number, so `identity` decides.
std::unique_ptr<Device> open_same_device(std::string_view name, std::string_view identity);

// The name of the device for the `local_rank`-th rank of a machine. GPUs are dealt out in turn, from the one that
// `name` means, and any other name stays as it is. It opens nothing.
std::string device_for_rank(std::string_view name, int local_rank);

struct DeviceListing {
  DeviceInfo info;       // only its name and platform, if unusable
  std::string unusable;  // the reason, or empty
};

// Every GPU (or why a vendor has none), `cpu`, and `emu` for each known target.
std::vector<DeviceListing> list_devices();

}  // namespace tilewright
