#pragma once

namespace tilewright {

// The cycles that one producer wave of the hopper tier takes to fill a stage without TMA; see Gather in
// templates/pipeline/tma_tile.h. It copies four rows of a panel at a time, and then waits for its own copies. What it
// must convert or align passes through registers, and there each copy waits for the one before.
constexpr double gather_cycles(int rows, int panels, bool is_asynchronous, double latency) {
  constexpr double kRowsAtOnce = 4;
  constexpr double kAddressCycles = 12;
  constexpr double kCopyCycles = 6;
  const double each_copy = is_asynchronous ? kCopyCycles : latency;
  return rows / kRowsAtOnce * (kAddressCycles + panels * each_copy) + latency;
}

}  // namespace tilewright
