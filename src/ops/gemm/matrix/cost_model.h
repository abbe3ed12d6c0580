#pragma once

#include <functional>
#include <initializer_list>
#include <span>
#include <utility>

#include "ops/gemm/gpu/tiling.h"

// The cost model of the matrix tier's GEMMs: the time of the busiest SM, from what one block does in one K tile.
namespace tilewright::gemm {

// An SM has this many schedulers, each with a matrix unit.
constexpr int kSchedulers = 4;

struct BlockCost {
  TileShape tile;
  int waves;
  int occupancy;         // blocks on an SM; 0 if it would spill
  bool register_staged;  // copies pass through registers, and so are only ever one K tile ahead
  double k_tile_cycles;  // from busiest_pipe_cycles
};

// With its share of the scales and zero points, if those are packed with it.
double bytes_per_weight(const Shape& shape);
// From the cycles for which an SM's pipes are at work: those of the busiest, and a little for the others, which never
// overlap it perfectly.
double busiest_pipe_cycles(std::initializer_list<double> pipes);
double estimated_cycles(const BlockCost& block, const Workload& workload, const DeviceInfo& device);

// A deterministic plan has one config, whatever its rows are.
Workload as_typical(const Workload& workload);
// Whether a config needs more of the workspace than it should, and then its cycles.
std::pair<bool, double> rank_as_default(std::span<const Workload> workloads, const DeviceInfo& device,
                                        const std::function<BlockCost(const Workload&)>& cost_of);

}  // namespace tilewright::gemm
