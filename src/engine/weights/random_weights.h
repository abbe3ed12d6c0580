#pragma once

#include <map>
#include <string>

#include "engine/run/model_builder.h"

namespace tilewright {

// Fills weights at the speed of the device's memory, with pieces of a few random pools. Each GEMM keeps the scale
// of its input, so logits stay finite. A tensor gets the same values on every device, however it is stacked.
class RandomWeights {
 public:
  // `dtype` is the model's.
  RandomWeights(const Queue& queue, DType dtype) : queue_(queue), dtype_(dtype) {}

  // A weight, and its scales. Returns when they are filled.
  void fill(const ModelBuilder::Memory& memory);

 private:
  struct Distribution {
    DType dtype;
    float mean, deviation;

    auto operator<=>(const Distribution&) const = default;
  };

  // A piece of `piece_bytes` may begin at any of the first `starts` multiples of `start_bytes`.
  struct Pool {
    DeviceBuffer buffer;
    int64_t piece_bytes, starts, start_bytes;
  };

  const Pool& pool_of(const Distribution& distribution);
  // Of the panels of a packed matrix.
  const Pool& pool_of(const tw::Format& format, int64_t k);
  DeviceBuffer upload(const std::string& bytes) const;
  // Returns the end of what it filled.
  std::byte* scatter(std::byte* to, int64_t bytes, const Pool& pool, const std::string& seed) const;

  Queue queue_;
  DType dtype_;
  std::map<Distribution, Pool> pools_;
  std::map<std::string, Pool> panel_pools_;
};

}  // namespace tilewright
