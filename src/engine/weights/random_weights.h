#pragma once

#include <map>
#include <string>

#include "engine/run/model_builder.h"

namespace tilewright {

// Fills weights at the speed of the device's memory, with pieces of a few random pools. Each GEMM keeps the scale
// of its input, so logits stay finite. A tensor gets the same values on every device, however it is stacked.
class RandomWeights {
 public:
  explicit RandomWeights(const Queue& queue) : queue_(queue) {}

  // A weight, and its scales. Returns when they are filled.
  void fill(const ModelBuilder::Memory& memory);

 private:
  struct Distribution {
    DType dtype;
    float mean, deviation;

    auto operator<=>(const Distribution&) const = default;
  };

  const DeviceBuffer& pool_of(const Distribution& distribution);
  // Returns the end of what it filled.
  std::byte* scatter(std::byte* to, int64_t count, const Distribution& distribution, const std::string& seed);

  Queue queue_;
  std::map<Distribution, DeviceBuffer> pools_;
};

}  // namespace tilewright
