#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "engine/weights/checkpoint.h"
#include "engine/weights/weight_source.h"
#include "templates/formats/checkpoint_layouts.h"

namespace tilewright {

// The tensors in which a checkpoint has one weight. Each is a view of the mapping, at any alignment, with the outputs
// along its first dimension whichever way it is stored.
struct StoredModule {
  // Throws, naming the tensor, unless each has the type and the shape that the source calls for.
  StoredModule(const Checkpoint& checkpoint, const WeightSource& source);

  // The zero point of a row's group, if there are `zeros`.
  uint32_t zero_point(int64_t row, int64_t group) const;

  tw::CheckpointLayout layout = tw::CheckpointLayout::rows;
  Tensor values;  // [N, K]; with 4 bits, uint8 [N, K / 2] or int32 [N, K / 8], but for AWQ int32 [N / 8, K]
  std::optional<Tensor> scales;  // an entry for each tensor, row, group or block
  std::optional<Tensor> zeros;   // int32 [N / 8, groups]
  float row_scale = 1;           // NVFP4's, which all rows share
};

// As the constructor, and also throws for a tensor whose values say that the weight isn't what the source describes.
void check_module(const Checkpoint& checkpoint, const WeightSource& source);

// The largest of their static input scales, for e4m3fn.
float read_input_scale(const Checkpoint& checkpoint, const std::vector<WeightSource>& sources);

// Those that the checkpoint has for the source. The ones that aren't read change no result.
std::vector<std::string> tensors_of(const Checkpoint& checkpoint, const WeightSource& source);

}  // namespace tilewright
