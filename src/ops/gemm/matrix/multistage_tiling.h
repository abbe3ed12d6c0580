#pragma once

#include "ops/gemm/gpu/tiling.h"

namespace tilewright::gemm {

// A tiling of the matrix tier, whose source depends on whether the weights are read only once.
class MultistageTiling : public GpuTiling {
 public:
  void pin_source(const Workload& workload, Params& params, const Target& target) const final {
    const bool streams = streams_weights(workload, params, tile(workload, params, target).m);
    params[kStreamsWeights] = streams ? 1 : 0;
  }

 protected:
  // Whether one tile of rows reads each weight, which a deterministic plan can't know.
  static bool streams_weights(const Workload& workload, const Params& params, int tile_m) {
    if (const auto pinned = params.find(kStreamsWeights); pinned != params.end()) return pinned->second != 0;
    return !workload.shape.deterministic && workload.typical_rows() <= tile_m;
  }

 private:
  // No user can give this parameter.
  static constexpr const char* kStreamsWeights = "streams_weights";
};

}  // namespace tilewright::gemm
