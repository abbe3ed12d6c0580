#include "engine/weights/random_weights.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "engine/weights/convert.h"

namespace tilewright {
namespace {

constexpr int64_t kPieceValues = int64_t{1} << 20;
// A piece begins at one of these places in its block. They are aligned, so that copies run at full speed.
constexpr int64_t kStarts = 4096;
constexpr int64_t kValuesBetweenStarts = 16;
constexpr float kVectorDeviation = 0.1F;

// A power of two, so that a model needs few blocks.
float matrix_deviation(int64_t inputs) { return std::exp2(-std::round(std::log2(static_cast<float>(inputs)) / 2)); }

}  // namespace

void RandomWeights::fill(const Blueprint::Memory& memory) {
  const Tensor& tensor = memory.tensor;
  const float deviation = matrix_deviation(tensor.shape[tensor.rank - 1]);
  Spread spread{tensor.dtype, 0, memory.scales != nullptr ? 1 : deviation};
  if (tensor.rank == 1) spread = {tensor.dtype, 1, kVectorDeviation};
  auto* to = tensor.as<std::byte>();
  for (const WeightSource& source : memory.sources) {
    to = scatter(to, source.rows.count * source.columns.count, spread,
                 fmt::format("{} {} {} {}", source.name, source.matrix, source.rows.first, source.columns.first));
  }
  if (memory.scales != nullptr) {
    scatter(memory.scales->as<std::byte>(), memory.scales->elements(), {DType::fp32, deviation, 0}, "");
  }
  queue_.device->synchronize(queue_.stream);
}

const DeviceBuffer& RandomWeights::block_of(const Spread& spread) {
  if (const auto found = blocks_.find(spread); found != blocks_.end()) return found->second;
  std::mt19937 random;
  std::vector<float> values(kPieceValues + kStarts * kValuesBetweenStarts);
  for (float& value : values) {
    const float from_minus_one_to_one = static_cast<float>(random()) * 0x1p-31F - 1;
    value = spread.mean + spread.deviation * std::numbers::sqrt3_v<float> * from_minus_one_to_one;
  }
  const std::string bytes = convert_values(values, spread.dtype);
  DeviceBuffer block(*queue_.device, bytes.size());
  queue_.device->copy_to_device(block.data(), bytes.data(), bytes.size(), queue_.stream);
  return blocks_.emplace(spread, std::move(block)).first->second;
}

std::byte* RandomWeights::scatter(std::byte* to, int64_t count, const Spread& spread, const std::string& seed) {
  const DeviceBuffer& block = block_of(spread);
  const int64_t size = size_of(spread.dtype);
  std::seed_seq seeds(seed.begin(), seed.end());
  std::minstd_rand random(seeds);
  for (int64_t left = count; left > 0; left -= kPieceValues) {
    const int64_t bytes = std::min(left, kPieceValues) * size;
    const int64_t start = static_cast<int64_t>(random() % kStarts) * kValuesBetweenStarts;
    queue_.device->copy_within_device(to, block.data() + start * size, bytes, queue_.stream);
    to += bytes;
  }
  return to;
}

}  // namespace tilewright
