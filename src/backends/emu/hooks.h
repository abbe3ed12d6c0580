#pragma once

#include "templates/arch/emu/hooks.h"

namespace tilewright::emu {

// The library's half of the primitives. They act on Block::current().
const tw::emu::Hooks& hooks();

}  // namespace tilewright::emu
