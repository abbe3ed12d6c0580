#pragma once

#include "ops/attention/matrix/config.h"
#include "templates/attention/hopper/args.h"

namespace tilewright::attention {

// A MainConfig. templates/attention/hopper/kernel.h explains the parameters that are compiled in.
struct HopperConfig {
  TW_PARAMETER(tile_rows, 64, 128);
  TW_PARAMETER(tile_keys, 32, 64, 96, 128);
  TW_PARAMETER(stages, 2, 3, 4);
  TW_PARAMETER(overlap, tw::attention::kNoOverlap, tw::attention::kIntraWarpgroup, tw::attention::kPingPong);
  TW_PARAMETER(tma, 0, 1);         // with 0, the producer copies every key with cp.async
  TW_PARAMETER(persistent, 0, 1);  // one block for each SM, instead of one for each work item
  TW_PARAMETER(prefetch, 0, 1);

  static constexpr Tier kTier = Tier::hopper;
  // A tile has at least 64 rows, of which a short sequence fills few.
  using ForDecode = MatrixConfig;

  static HopperConfig defaults(const Shape& shape, int64_t rows, const Target& target);
  std::optional<std::string> why_unsupported(const Shape& shape, const Target& target) const;
  double estimated_cycles(const Shape& shape, const Target& target) const;
  BlockTile tile(const Shape&, const Target&) const { return {tile_rows, tile_keys, stages, 1}; }
  tw::attention::HopperLayout layout(const Shape& shape) const {
    return {shape.head_dim, shape.v_dim, shape.v_in_k, tile_rows, tile_keys, stages};
  }
  // The keys in a TMA box; 0 if they are gathered, as when a box would break the swizzle.
  int box_keys(const Shape& shape) const;
  KernelSource source(Spec spec, const Shape& shape, const Target& target) const;
  MainLaunch bind(const Shape& shape, Device& device, Function function) const;
};

inline bool supports_tma(const Shape& shape) {
  return !shape.has_slots() && !shape.is_sparse() && shape.align == 16 && shape.kv_dtype == shape.dtype;
}

}  // namespace tilewright::attention
