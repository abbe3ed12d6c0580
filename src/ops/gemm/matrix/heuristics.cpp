#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/gemm/gpu/latencies.h"
#include "ops/gemm/matrix/config.h"

// The cost model of the matrix tier.
namespace tilewright::gemm {
namespace {

using Widening = MatrixLayout::Widening;

// In one cycle.
constexpr double kVectorOperations = 64;
// A unit can take somewhat more than its share of the memory's rate while others idle.
constexpr double kMaxMemoryShare = 1.15;

// Routing is uneven, so some experts need a tile more than the mean does.
double row_tiles_each(const Workload& workload, int tile_rows) {
  const int64_t mean = workload.typical_rows();
  const int64_t spread = workload.active_experts > 1 ? std::llround(std::sqrt(mean)) : 0;
  return static_cast<double>(ceil_div(mean, tile_rows) + ceil_div(mean + spread, tile_rows)) / 2;
}

// How long one step of one block keeps a unit's busiest part at work, and a little for the other parts, which never
// overlap it perfectly.
double busy_cycles(const MatrixLayout& layout, const Workload& workload, const Rates& rates) {
  const Shape& shape = workload.shape;
  const double depth = layout.tile_k;
  const double outputs = layout.tile_m * layout.tile_n;
  const double operands = depth * layout.waves() * layout.wave_rows();
  const double copied = depth * layout.rows();
  constexpr double kOperationsToWiden = 3;
  double operations = shape.scaled() ? outputs * std::max(layout.tile_k / shape.block, 1) : 0;
  if (layout.widening == Widening::by_instruction) operations += operands / 2;
  if (layout.widening == Widening::in_registers) operations += kOperationsToWiden * operands;
  if (layout.widening == Widening::while_copying) operations += kOperationsToWiden * copied;
  const bool fp8_rate = shape.scaled() && layout.widening == Widening::none;
  const double loaded_rows = layout.tile_n + std::min<double>(layout.tile_m, workload.typical_rows());

  const std::array parts{outputs * depth / rates.mma / (fp8_rate ? 2 : 1), operations / kVectorOperations,
                         (operands + copied) * size_of(layout.shared_dtype) / rates.shared_bytes,
                         loaded_rows * depth * size_of(shape.dtype) / rates.cache_bytes};
  constexpr double kExposed = 0.25;
  return (1 - kExposed) * std::ranges::max(parts) + kExposed * std::reduce(parts.begin(), parts.end());
}

// Of `together` blocks that share a unit from start to end.
double round_cycles(const MatrixLayout& layout, const Workload& workload, const Rates& rates, int64_t steps,
                    int64_t together) {
  if (together == 0) return 0;
  const auto blocks = static_cast<double>(together);
  // A unit has four quarters. Each needs a wave, and a second one to cover the stalls of the first.
  const double waves = blocks * layout.waves();
  const double use = std::min(waves / 4, 1.0) * (waves >= 8 ? 1.0 : 0.85);
  // Row tiles share b through L2, so each brings only its part from memory.
  const double fresh_bytes =
      layout.tile_n * layout.tile_k * size_of(workload.shape.dtype) / row_tiles_each(workload, layout.tile_m);
  const int in_flight = layout.staged ? 1 : layout.stages - 1;
  const double step =
      std::max({blocks * busy_cycles(layout, workload, rates) / use,
                blocks * fresh_bytes / (kMaxMemoryShare * rates.memory_bytes), kMemoryLatency / in_flight});
  const double stored_bytes = blocks * layout.tile_m * layout.tile_n * size_of(workload.shape.out_dtype);
  return 2 * kMemoryLatency + static_cast<double>(steps) * step + stored_bytes / rates.cache_bytes;
}

}  // namespace

double estimated_cycles(const MatrixLayout& layout, const Workload& workload, const DeviceInfo& device) {
  const Rates& rates = device.target.rates;
  const int compute_units = device.compute_units;
  const Shape& shape = workload.shape;
  const SplitRule::Cut cut = SplitRule(shape, layout.tile(), layout.blocks_per_unit, compute_units).cut(workload);
  const auto matrices = static_cast<double>(workload.active_experts * workload.products);
  const double blocks = matrices * row_tiles_each(workload, layout.tile_m) *
                        static_cast<double>(ceil_div(shape.n, layout.tile_n) * cut.count);

  // The busiest unit decides, so a last wave of few blocks costs as much as a full one.
  const auto each = static_cast<int64_t>(std::ceil(blocks / compute_units));
  const int resident = std::max(layout.resident, 1);
  const int64_t steps = ceil_div(cut.length, layout.tile_k);
  const int64_t full_rounds = each / resident;
  double cycles = static_cast<double>(full_rounds) * round_cycles(layout, workload, rates, steps, resident) +
                  round_cycles(layout, workload, rates, steps, each % resident);
  constexpr double kSpillFactor = 3;
  if (layout.resident == 0) cycles *= kSpillFactor;

  // Among configs that all wait for memory, the one with the most to spare wins.
  constexpr double kTieBreak = 0.1;
  const double columns = matrices * static_cast<double>(shape.n) / compute_units;
  cycles = std::max(cycles, columns * static_cast<double>(shape.k * size_of(shape.dtype)) / rates.memory_bytes) +
           kTieBreak * cycles;
  return cycles + adding_cycles(workload, cut.count, device);
}

}  // namespace tilewright::gemm
