#pragma once

#include <memory>
#include <optional>

#include "ops/attention/shape.h"
#include "ops/kernel.h"
#include "templates/attention/args.h"

namespace tilewright::attention {

// Serves sequences of any number of tokens.
struct RaggedPass {
  Function attend;
  int tile_rows;
};

// Serves the sequences of a `decode`, or those of one token in an `attention`.
struct DecodePass {
  Function attend, merge;
  int64_t tile_rows;
  int64_t wanted_blocks;  // keys are split until there are about this many blocks; 0 never splits
  int64_t split_keys;     // the fewest keys that are worth a split
};

std::unique_ptr<Launcher> make_gpu_launcher(Device& device, const Shape& shape, std::optional<RaggedPass> ragged,
                                            std::optional<DecodePass> decode);

tw::HeadView head_view(const Tensor& tensor);
// Empty if `tensor` is null.
tw::LseView lse_view(const Tensor* tensor);

}  // namespace tilewright::attention
