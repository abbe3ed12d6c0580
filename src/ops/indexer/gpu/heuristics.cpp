#include <algorithm>

#include "ops/indexer/gpu/config.h"
#include "support/arithmetic.h"

namespace tilewright::indexer {
namespace {

// With more rows than this, each has one block.
constexpr int kTopKBlocksPerUnit = 2;

// A split must at least halve its keys, to repay the second selection.
int min_top_k_keys(const GridConfig& config, int top) {
  return static_cast<int>(round_up(std::max(config.top_k_keys, 2 * top), tw::kRunLength));
}

}  // namespace

GridConfig GridConfig::defaults(const Shape& shape) {
  constexpr int kLongRow = 8192;
  return {.blocks_per_unit = 16,
          // A block of a prefill has more queries to load.
          .split_keys = shape.longest_query() > 1 ? 512 : 256,
          .top_k_threads = shape.longest_kv >= kLongRow ? 1024 : 256,
          .top_k_keys = 16384};
}

tw::indexer::KeySplits GridConfig::score_splits(int64_t row_tiles, int64_t max_keys, int tile_keys, int units) const {
  const int64_t min_keys = round_up(split_keys, tile_keys);
  const int64_t count = std::min(ceil_div(max_keys, min_keys), int64_t{blocks_per_unit} * units / row_tiles);
  return {static_cast<int>(std::max<int64_t>(count, 1)), static_cast<int>(min_keys)};
}

tw::indexer::KeySplits GridConfig::top_k_splits(int64_t rows, int64_t max_keys, int top, int units) const {
  const int min_keys = min_top_k_keys(*this, top);
  const int64_t count = std::min(max_keys / min_keys, kTopKBlocksPerUnit * units / rows);
  return {static_cast<int>(std::max<int64_t>(count, 1)), min_keys};
}

int64_t GridConfig::max_top_k_blocks(int64_t scores, int top, int units) const {
  return std::min<int64_t>(scores / min_top_k_keys(*this, top), kTopKBlocksPerUnit * units);
}

double GridConfig::top_k_cycles(const Shape& shape, const DeviceInfo& device) const {
  if (shape.writes_logits()) return 0;
  // Two histograms usually settle the cut, and a third pass lists the keys.
  constexpr double kPasses = 3;
  const Rates& rates = device.target.rates;
  const int units = device.compute_units;
  const int64_t rows = std::max<int64_t>(shape.tokens(), 1);
  const tw::indexer::KeySplits splits = top_k_splits(rows, shape.longest_kv, shape.top, units);
  const double keys_in_turn =
      static_cast<double>(shape.longest_kv) / splits.count + (splits.count > 1 ? splits.count * shape.top : 0);
  const double latency = kPasses * (keys_in_turn / (top_k_threads * tw::kRunLength) + 1) * rates.cache_latency;
  double scores = 0;
  for (size_t i = 0; i < shape.q_lens.size(); ++i) scores += shape.scored_rows(i) * shape.mean_scored_keys(i);
  const double cycles_per_key = kPasses * sizeof(float) / rates.cache_bytes;
  if (scores == 0) return rates.cache_latency;
  return std::max(scores / units, keys_in_turn) * cycles_per_key + latency;
}

}  // namespace tilewright::indexer
