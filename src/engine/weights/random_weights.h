#pragma once

#include <map>
#include <string>

#include "engine/run/blueprint.h"

namespace tilewright {

// Fills weights at the speed of the device's memory, with pieces of a few random blocks. Each product keeps the scale
// of its input, so logits stay finite. A tensor gets the same values on every device, however it is stacked.
class RandomWeights {
 public:
  explicit RandomWeights(const Queue& queue) : queue_(queue) {}

  // A weight, and its scales. Returns when they are filled.
  void fill(const Blueprint::Memory& memory);

 private:
  struct Spread {
    DType dtype;
    float mean, deviation;

    auto operator<=>(const Spread&) const = default;
  };

  const DeviceBuffer& block_of(const Spread& spread);
  // Returns the end of what it filled.
  std::byte* scatter(std::byte* to, int64_t count, const Spread& spread, const std::string& seed);

  Queue queue_;
  std::map<Spread, DeviceBuffer> blocks_;
};

}  // namespace tilewright
