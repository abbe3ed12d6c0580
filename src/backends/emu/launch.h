#pragma once

#include "backends/emu/global_races.h"
#include "backends/emu/kernel_object.h"
#include "backends/emu/region_map.h"
#include "core/target.h"

namespace tilewright::emu {

// What the blocks of one launch share.
struct Launch {
  const Target& target;
  const KernelObject& object;
  const void* args;
  int shared_bytes;
  const RegionMap& regions;  // with none, any address goes
  GlobalRaces& races;
};

}  // namespace tilewright::emu
