#pragma once

#include <memory>

#include "backends/device.h"

namespace tilewright {

// A vendor's driver, loaded and started. Its devices may outlive it.
class GpuDriver {
 public:
  virtual ~GpuDriver() = default;

  // At least one. The other methods take an ordinal below it.
  virtual int device_count() const = 0;
  // Creates no context, so it takes none of the card's memory.
  virtual DeviceInfo describe(int ordinal) const = 0;
  virtual std::unique_ptr<Device> open(int ordinal) const = 0;
};

}  // namespace tilewright
