#pragma once

#include <list>

#include "bench/peers/implementation.h"
#include "bench/peers/options.h"
#include "bench/peers/scripts.h"
#include "core/device_info.h"

namespace tilewright::peers {

// What lookup selects, each tier's default, the copy, and every peer; or those of them that the options name.
std::list<Implementation> make_roster(const Options& options, const DeviceInfo& device, const Scripts& scripts,
                                      const FileDescriptor& operands);

}  // namespace tilewright::peers
