#pragma once

#include "templates/common/types.h"

// What the host and every template of the hopper tier agree on.
namespace tw {

// A warpgroup is four waves that multiply 64 rows together. A block's first is the producer; the others consume.
constexpr int kWarpgroupWaves = 4;
constexpr int kWarpgroupThreads = 128;
constexpr int kWarpgroupRows = 64;
constexpr int kWaveRows = kWarpgroupRows / kWarpgroupWaves;
constexpr int kMaxWgmmaColumns = 256;

constexpr int hopper_threads(int consumers) { return (1 + consumers) * kWarpgroupThreads; }

// Three warpgroups start with 168 registers a thread, and share them out with setmaxnreg. Two have all that a thread
// can name.
constexpr int consumer_registers(int consumers, int producer_registers) {
  return consumers == 1 ? 255 : (3 * 168 - producer_registers) / 2;
}

// Tiles lie in shared memory as panels, side by side, each as wide as the swizzle. A panel's rows have this many bytes.
constexpr int kPanelRowBytes = 128;
// The swizzle repeats after this many rows, and a panel starts where it does.
constexpr int kSwizzleRows = 8;

constexpr int panel_bytes(int rows) { return rows * kPanelRowBytes; }

constexpr int pipeline_barrier_bytes(int stages) { return 2 * stages * static_cast<int>(sizeof(uint64)); }

}  // namespace tw
