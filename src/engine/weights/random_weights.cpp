#include "engine/weights/random_weights.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "engine/weights/convert.h"
#include "ops/formats/random_matrix.h"

namespace tilewright {
namespace {

constexpr int64_t kPieceValues = int64_t{1} << 20;
// A piece begins at one of these places in its pool. They are aligned, so that copies run at full speed.
constexpr int64_t kStarts = 4096;
constexpr int64_t kValuesBetweenStarts = 16;
constexpr float kVectorDeviation = 0.1F;

// A power of two, so that a model needs few pools.
float matrix_deviation(int64_t inputs) { return std::exp2(-std::round(std::log2(static_cast<float>(inputs)) / 2)); }

}  // namespace

void RandomWeights::fill(const ModelBuilder::Memory& memory) {
  const Tensor& tensor = memory.tensor;
  const float deviation = matrix_deviation(tensor.shape[tensor.rank - 1]);
  Distribution distribution{tensor.dtype, 0, memory.scales != nullptr ? 1 : deviation};
  if (tensor.rank == 1) distribution = {tensor.dtype, 1, kVectorDeviation};
  auto* to = tensor.as<std::byte>();
  for (const WeightSource& source : memory.sources) {
    const tw::Format& format = source.held.weights;
    const int64_t rows = source.rows.count + source.padding, k = source.columns.count;
    const std::string seed =
        fmt::format("{} {} {} {}", source.name, source.expert, source.rows.first, source.columns.first);
    if (format.is_packed()) {
      const Pool& panels = pool_of(format, k);
      to = scatter(to, ceil_div(rows, tw::kPanelRows) * panels.start_bytes, panels, seed);
    } else {
      to = scatter(to, rows * k * size_of(tensor.dtype), pool_of(distribution), seed);
    }
  }
  if (memory.scales != nullptr) {
    scatter(memory.scales->as<std::byte>(), memory.scales->extent_bytes(), pool_of({DType::fp32, deviation, 0}), "");
  }
  queue_.device->synchronize(queue_.stream);
}

const RandomWeights::Pool& RandomWeights::pool_of(const Distribution& distribution) {
  if (const auto found = pools_.find(distribution); found != pools_.end()) return found->second;
  std::mt19937 random;
  std::vector<float> values(kPieceValues + kStarts * kValuesBetweenStarts);
  for (float& value : values) {
    const float from_minus_one_to_one = static_cast<float>(random()) * 0x1p-31F - 1;
    value = distribution.mean + distribution.deviation * std::numbers::sqrt3_v<float> * from_minus_one_to_one;
  }
  const int64_t size = size_of(distribution.dtype);
  Pool pool{upload(convert_values(values, distribution.dtype)), kPieceValues * size, kStarts,
            kValuesBetweenStarts * size};
  return pools_.emplace(distribution, std::move(pool)).first->second;
}

const RandomWeights::Pool& RandomWeights::pool_of(const tw::Format& format, int64_t k) {
  const std::string key = fmt::format("{} {} {} {} {}", static_cast<int>(format.element),
                                      static_cast<int>(format.scale_type), format.group, format.zeros, k);
  if (const auto found = panel_pools_.find(key); found != panel_pools_.end()) return found->second;
  const int64_t panels = ceil_div(kPieceValues, tw::kPanelRows * k);
  const int64_t panel_bytes = formats::packed_layout(format, k).panel_bytes();
  Random random(0);
  const formats::RandomMatrix matrix(format, dtype_, 2 * panels * tw::kPanelRows, k, matrix_deviation(k), random);
  std::string bytes(2 * panels * panel_bytes, '\0');
  for (int64_t panel = 0; panel < 2 * panels; ++panel) {
    formats::pack_panel(matrix.view(), panel, reinterpret_cast<std::byte*>(&bytes[panel * panel_bytes]));
  }
  return panel_pools_.emplace(key, Pool{upload(bytes), panels * panel_bytes, panels + 1, panel_bytes}).first->second;
}

DeviceBuffer RandomWeights::upload(const std::string& bytes) const {
  DeviceBuffer buffer(*queue_.device, bytes.size());
  queue_.device->copy_to_device(buffer.data(), bytes.data(), bytes.size(), queue_.stream);
  return buffer;
}

std::byte* RandomWeights::scatter(std::byte* to, int64_t bytes, const Pool& pool, const std::string& seed) const {
  std::seed_seq seeds(seed.begin(), seed.end());
  std::minstd_rand random(seeds);
  for (int64_t done = 0; done < bytes; done += pool.piece_bytes) {
    const int64_t start = static_cast<int64_t>(random() % pool.starts) * pool.start_bytes;
    queue_.device->copy_within_device(to + done, pool.buffer.data() + start, std::min(bytes - done, pool.piece_bytes),
                                      queue_.stream);
  }
  return to + bytes;
}

}  // namespace tilewright
