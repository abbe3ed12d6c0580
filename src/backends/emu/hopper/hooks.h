#pragma once

#include "templates/arch/emu/hooks.h"

namespace tilewright::emu {

// The library's half of Hopper's primitives. They act on Cluster::current().
tw::emu::HopperHooks hopper_hooks();

}  // namespace tilewright::emu
