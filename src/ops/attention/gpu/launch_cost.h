#pragma once

#include <functional>

#include "ops/attention/shape.h"

// What the tiers' cost models share, so that their cycles can be compared. The latencies are guesses of the right
// order.
namespace tilewright::attention {

// Of one compute unit, for all but the matrix unit and memory.
constexpr double kLaneInstructionsPerCycle = 96;
constexpr double kSoftmaxInstructions = 5;  // for each score

// In these, `from_memory` is the share of the bytes that miss the L2 cache.
double load_latency(double from_memory);
double loading_cycles(double bytes, double from_memory, const Target& target);

// Of three things that go on at once: like the longest, but it still prefers a margin on the others.
double overlapped(double a, double b, double c);

struct BlockTile {
  int rows, keys;
  int resident;  // blocks on a compute unit
};

// What a compute unit that runs so many blocks spends on one tile of keys of one of them.
using StepCycles = std::function<double(int blocks, double from_memory)>;

// For the shape's whole batch.
double launch_cycles(const Shape& shape, BlockTile tile, const Target& target, const StepCycles& step_cycles);

}  // namespace tilewright::attention
