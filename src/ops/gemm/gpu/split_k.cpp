#include "ops/gemm/gpu/split_k.h"

#include <algorithm>
#include <numeric>

#include "ops/gemm/gpu/latencies.h"

namespace tilewright::gemm {
namespace {

// Beyond this, the partial sums no longer stay in L2. It also bounds the workspace of a masked product with much room.
constexpr int64_t kMaxPartialBytes = int64_t{32} << 20;

}  // namespace

ParameterSpec SplitRule::parameter() { return {"blocks_per_unit", {0, 1, 2, 4}}; }

int SplitRule::blocks_per_unit(const Shape& shape, const Params& params) {
  const auto found = params.find(parameter().name);
  return shape.deterministic || found == params.end() ? 0 : static_cast<int>(found->second);
}

SplitRule::SplitRule(const Shape& shape, GpuTiling::Tile tile, int blocks_per_unit, int compute_units)
    : tile_(tile),
      max_blocks_(int64_t{blocks_per_unit} * compute_units),
      granule_(std::lcm(tile.step, shape.scaled() ? shape.block : 1)),
      min_length_(static_cast<int>(round_up(int64_t{tile.step} * std::max(tile.stages, 2), granule_))) {}

SplitRule::Cut SplitRule::cut(const Workload& workload) const {
  const int64_t k = workload.shape.k;
  const int64_t tiles =
      workload.expected_row_tiles(tile_.rows) * ceil_div(workload.shape.n, tile_.columns) * workload.products;
  const int64_t fitting =
      kMaxPartialBytes / row_bytes(workload.shape.n) / workload.products / std::max<int64_t>(workload.all_rows(), 1);
  const int64_t wanted = std::min({max_blocks_ / std::max<int64_t>(tiles, 1), k / min_length_, fitting});
  if (wanted <= 1) return {1, static_cast<int>(k)};
  // Rounding the length up can leave fewer parts, but never an empty one.
  const int64_t length = round_up(ceil_div(k, wanted), granule_);
  return {static_cast<int>(ceil_div(k, length)), static_cast<int>(length)};
}

size_t SplitRule::workspace_bytes(const Workload& bound) const {
  // Fewer rows make more parts, so their count is not taken from `cut(bound)`.
  Workload fewest = bound;
  fewest.rows = 1;
  const int max_parts = cut(fewest).count;
  if (max_parts == 1) return 0;
  const int64_t bytes_per_row = max_parts * bound.products * row_bytes(bound.shape.n);
  return std::min(bound.all_rows() * bytes_per_row, kMaxPartialBytes);
}

double adding_cycles(const Workload& workload, int parts, const DeviceInfo& device) {
  if (parts == 1) return 0;
  const double partial_bytes =
      static_cast<double>(workload.active_experts * workload.products * workload.typical_rows()) *
      static_cast<double>(workload.shape.n * parts * size_of(DType::fp32));
  return kLaunchCycles + 2 * partial_bytes / device.compute_units / device.target.rates.cache_bytes;
}

}  // namespace tilewright::gemm
