#pragma once

#include <vector>

#include "engine/blueprint.h"
#include "engine/checkpoint/checkpoint.h"
#include "ops/runtime.h"

namespace tilewright {

// Gives a blueprint's tensors their memory and contents, and its operations their plans. All that can be refused (a
// tensor, the model's size) is refused before anything slow begins.
class Resources {
 public:
  Resources(Runtime& runtime, Blueprint& blueprint, ModelFiles& files);

  const Queue& queue() const { return queue_; }

 private:
  void check_weights(Blueprint& blueprint) const;
  void map_weights(Blueprint& blueprint) const;
  void check_fit(Blueprint& blueprint) const;
  void allocate_and_load(Blueprint::Memory& memory);
  void load_weight(const Blueprint::Memory& memory) const;
  void prepare_operations(Runtime& runtime, Blueprint& blueprint);

  Device& device_;
  Checkpoint checkpoint_;
  OwnedStream stream_;
  std::vector<DeviceBuffer> buffers_;
  Queue queue_;
};

}  // namespace tilewright
