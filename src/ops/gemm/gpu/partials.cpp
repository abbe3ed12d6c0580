#include "ops/gemm/gpu/partials.h"

#include <algorithm>
#include <cmath>

#include "ops/common/arrival_counters.h"

namespace tilewright::gemm {
namespace {

// Beyond this, the partial accumulators no longer stay in L2. It also bounds the workspace of a large masked layout.
constexpr int64_t kMaxPartialBytes = int64_t{32} << 20;

}  // namespace

Partials::Partials(const Workload& workload, const TileShape& tile, int splits)
    : workload_(workload),
      tile_(tile),
      splits_(splits),
      block_columns_(tile.n / tile.cluster_n),
      finished_columns_(tw::gemm::finished_columns(block_columns_, workload.shape.out_block())) {}

size_t Partials::bytes() const { return exist() ? counter_bytes() + splits_ * split_bytes() : 0; }

tw::gemm::Partials Partials::in(void* workspace) const {
  if (!exist()) return {};
  return {.rows = {static_cast<char*>(workspace) + counter_bytes(), split_bytes(), row_bytes()},
          .up_offset = projection_bytes(),
          .counters = arrival_counters(workspace),
          .counters_per_row_tile = static_cast<int>(counters_per_row_tile())};
}

int64_t Partials::max_splits() const {
  const int64_t in_cache = kMaxPartialBytes / std::max<int64_t>(split_bytes(), 1);
  if (!workload_.max_partial_bytes_per_row) return in_cache;
  // A block claims its counter in one or two steps, arrives, and may reset it. At worst it has a single row.
  constexpr int64_t kArrivalBytes = 4 * sizeof(tw::uint64);
  const int64_t written = row_bytes() + ceil_div(workload_.shape.n, block_columns_) * kArrivalBytes;
  return std::min(in_cache, *workload_.max_partial_bytes_per_row / written);
}

// A deterministic plan has one config for any number of rows.
bool Partials::fit() const { return !exist() || (!workload_.shape.deterministic && splits_ <= max_splits()); }

double Partials::cycles(int threads, int loads_in_flight, const Rates& rates) const {
  if (!exist()) return 0;
  // The stores drain, and then the arrival is counted.
  constexpr double kTripsToArrive = 2;
  const auto rows = static_cast<double>(std::min<int64_t>(tile_.m / tile_.cluster_m, workload_.typical_rows()));
  const double column_bytes = rows * workload_.shape.projections() * size_of(DType::fp32);
  const double read = column_bytes * finished_columns_ * splits_;
  const double trips = std::ceil(std::max<double>(read / tw::kChunkBytes / threads, splits_) / loads_in_flight);
  return (kTripsToArrive + trips) * rates.cache_latency + (column_bytes * block_columns_ + read) / rates.cache_bytes;
}

size_t Partials::max_bytes(const Workload& bound, const TileShape& tile, int max_splits) {
  const Partials split(bound, tile, max_splits);
  if (!split.exist()) return 0;
  return std::max<size_t>(split.counter_bytes() + std::min(max_splits * split.split_bytes(), kMaxPartialBytes),
                          Partials(bound, tile, 1).bytes());
}

int64_t Partials::projection_bytes() const {
  return round_up(workload_.shape.n, tw::gemm::kPartialRun) * size_of(DType::fp32);
}

size_t Partials::counter_bytes() const {
  return arrival_counter_bytes(workload_.row_tiles(tile_.m) * tile_.cluster_m * counters_per_row_tile());
}

double epilogue_operations(const Shape& shape) {
  constexpr double kActivation = 16;
  constexpr double kQuantizing = 8;
  // One for each of a and b that has scales of whole rows.
  const int scales = shape.b_format.scales_whole_rows() ? 2 : static_cast<int>(shape.b_format.row_scales);
  return scales * shape.projections() + (shape.bias ? shape.projections() : 0) + (shape.act ? kActivation : 0) +
         (shape.quantizes() ? kQuantizing : 0);
}

}  // namespace tilewright::gemm
