#pragma once

#include <memory>
#include <optional>

#include "ops/attention/gpu/tiling.h"

namespace tilewright::attention {

// A tiling's kernel, loaded.
struct Pass {
  Pass(const Tiling& tiling, const Shape& shape, const Params& params, Device& device, Function function)
      : launch(tiling.bind(shape, params, device, function)), tile_rows(static_cast<int>(params.at("tile_rows"))) {}

  MainLaunch launch;
  int tile_rows;
};

// Serves the sequences of a `decode`, or the short ones of an `attention`.
struct DecodePass {
  Pass main;
  Function plan, merge;
  int q_len;              // the most tokens in a sequence
  int64_t wanted_blocks;  // what the card runs at once; 0 never splits keys
  int split_keys;         // the fewest keys that are worth a split
  bool always_plans;
};

// `ragged` serves sequences of any number of tokens, except those that `decode` does.
std::unique_ptr<Launcher> make_gpu_launcher(Device& device, const Shape& shape, std::optional<Pass> ragged,
                                            std::optional<DecodePass> decode);

tw::HeadView head_view(const Tensor& tensor);
// Empty if `tensor` is null.
tw::LseView lse_view(const Tensor* tensor);

}  // namespace tilewright::attention
