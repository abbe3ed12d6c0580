#pragma once

#include <cstdint>
#include <optional>

#include "backends/emu/emu_device.h"
#include "backends/emu/launch.h"

namespace tilewright::emu {

// Runs the blocks of a launch on OpenMP's threads, in a scrambled order, and adds their traffic to `counts`. It stops
// at a fault and returns that.
std::optional<Report> run_grid(const Launch& launch, int64_t blocks, EmuCounts& counts);

}  // namespace tilewright::emu
