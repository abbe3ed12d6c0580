#include "ops/attention/gpu/launch_cost.h"

#include <algorithm>
#include <cmath>

#include "ops/attention/gpu/split_kv.h"
#include "support/arithmetic.h"

namespace tilewright::attention {
namespace {

constexpr double kMemoryLatency = 2000;
constexpr double kCacheLatency = 300;
constexpr double kBlockStartCycles = 3000;

}  // namespace

double load_latency(double from_memory) { return kCacheLatency + from_memory * (kMemoryLatency - kCacheLatency); }

double loading_cycles(double bytes, double from_memory, const Target& target) {
  return bytes * std::max(from_memory / target.rates.memory_bytes, 1 / target.rates.cache_bytes);
}

double overlapped(double a, double b, double c) { return std::cbrt(a * a * a + b * b * b + c * c * c); }

double launch_cycles(const Shape& shape, BlockTile tile, const Target& target, const StepCycles& step_cycles) {
  const tw::Mask mask = shape.mask();
  double blocks = 0;
  double steps = 0;
  double max_steps = 0;
  double steps_from_memory = 0;
  for (int64_t i = 0; i < shape.sequences(); ++i) {
    const auto q_len = static_cast<int>(shape.q_lens[i]);
    const auto kv_len = static_cast<int>(shape.kv_lens[i]);
    if (q_len == 0 || kv_len == 0) continue;
    const auto steps_at = [&](int position) {
      const int keys = mask.end_key(position, kv_len) - mask.first_key(position);
      return static_cast<double>(ceil_div(std::max(keys, 1), tile.keys));
    };
    const auto tiles = static_cast<double>(ceil_div(int64_t{q_len} * shape.group(), tile.rows));
    const int last = mask.first_position(q_len, kv_len) + q_len - 1;
    blocks += tiles * shape.kv_heads;
    steps += tiles * shape.kv_heads * steps_at(last - q_len / 2);
    steps_from_memory += shape.kv_heads * steps_at(last);
    max_steps = std::max(max_steps, steps_at(last));
  }
  if (blocks == 0) return kBlockStartCycles;
  const double from_memory = std::min(steps_from_memory / steps, 1.0);
  const double units = target.compute_units;
  const double starting = std::ceil(blocks / units / tile.resident) * kBlockStartCycles;
  // Decode splits its keys until the card is full, or the splits are too short.
  if (shape.is_decode()) {
    const double split_steps = std::min(max_steps, static_cast<double>(ceil_div(kDefaultSplitKeys, tile.keys)));
    return std::max(steps / units * step_cycles(tile.resident, from_memory),
                    split_steps * step_cycles(1, from_memory)) +
           starting;
  }
  // The last wave leaves units idle for about half a block, and nothing ends before the longest block does.
  const auto together = static_cast<int>(std::min<double>(std::ceil(blocks / units), tile.resident));
  const double unit_steps = std::max(steps / units + together * steps / blocks / 2, together * max_steps);
  return unit_steps * step_cycles(together, from_memory) + starting;
}

}  // namespace tilewright::attention
