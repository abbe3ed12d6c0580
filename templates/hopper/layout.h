#pragma once

#include "templates/common/types.h"

// What the host and every template of the hopper tier agree on.
namespace tw {

// A warpgroup is four waves that multiply 64 rows together. A block's first one only copies; the others compute.
constexpr int kGroupWaves = 4;
constexpr int kGroupThreads = 128;
constexpr int kGroupRows = 64;
constexpr int kWaveRows = kGroupRows / kGroupWaves;
constexpr int kMostGroupColumns = 256;

constexpr int hopper_threads(int computing_groups) { return (1 + computing_groups) * kGroupThreads; }

// Three warpgroups start with 168 registers a thread, and share them out again. Two have all that a thread can name.
constexpr int compute_registers(int computing_groups, int copy_registers) {
  return computing_groups == 1 ? 255 : (3 * 168 - copy_registers) / 2;
}

// Tiles lie in shared memory as panels, side by side. A panel's rows have this many bytes.
constexpr int kPanelRowBytes = 128;
// The swizzle repeats after this many rows, and a panel starts where it does.
constexpr int kSwizzleRows = 8;

constexpr int panel_bytes(int rows) { return rows * kPanelRowBytes; }

constexpr int ring_bytes(int slots) { return 2 * slots * static_cast<int>(sizeof(uint64)); }

}  // namespace tw
