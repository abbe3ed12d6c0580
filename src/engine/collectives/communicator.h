#pragma once

#include <span>

#include "backends/device.h"

namespace tilewright {

// Collectives (all-reduce, reduce-scatter, all-gather, all-to-all) between the devices of some ranks, which all make
// the same calls in the same order. A call is ordered on `stream` like a launch. Tensors are dense and may be empty,
// sums are of bf16 or fp16, and a span has an entry for each rank, this one included.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Every rank's `values` become their sum, with the same bits on all.
  virtual void all_reduce(const Tensor& values, Stream stream) = 0;
  // Rank r's parts[r] becomes the sum of all ranks' parts[r]. Its other parts are undefined afterwards.
  virtual void reduce_scatter(std::span<const Tensor> parts, Stream stream) = 0;
  // Every rank's parts[r] becomes that of rank r.
  virtual void all_gather(std::span<const Tensor> parts, Stream stream) = 0;
  // Rank r's received[q] becomes rank q's sent[r]. What is sent may overlap, but nothing overlaps what is received.
  virtual void all_to_all(std::span<const Tensor> sent, std::span<const Tensor> received, Stream stream) = 0;

  // Whether a CUDA graph can capture these calls.
  virtual bool can_be_captured() const = 0;
};

}  // namespace tilewright
