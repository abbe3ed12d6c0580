#pragma once

#include "templates/arch/mma.h"
#include "templates/common/wave.h"
#include "templates/gemm/matrix_packed/layout.h"
#include "templates/gemm/spec.h"
#include "templates/gemm/tile_scheduler.h"

namespace tw::gemm {

template <class Given>
struct MatrixPackedSpec : CommonSpec<Given> {
  static constexpr int kTileM = Given::kTileM;  // of one block
  static constexpr int kTileN = Given::kTileN;  // of out, and of each projection
  static constexpr int kTileK = Given::kTileK;
  static constexpr int kWavesM = Given::kWavesM;  // the grid of waves that partition the tile, and each K tile
  static constexpr int kWavesN = Given::kWavesN;
  static constexpr int kWavesK = Given::kWavesK;
  static constexpr int kStages = Given::kStages;
  static constexpr int kSliceSteps = Given::kSliceSteps;  // the steps of 32 along K that a wave takes at a time
  static constexpr bool kScalesAccumulators = Given::kScalesAccumulators;  // after the MMAs, and not the weights before
  static constexpr bool kStreamsWeights = Given::kStreamsWeights;  // they are read once, so caches needn't keep them
  static constexpr int kResidentBlocks = Given::kResidentBlocks;   // for the launch bounds

  static constexpr PackedStageLayout kStageLayout{kTileM, kTileN, kTileK, Given::kProjections,
                                                  CommonSpec<Given>::kWeights};
  using Tile = WorkTile<Given::kGrouping, kTileM, kTileN>;

  static_assert(kWavesM * kWavesN * kWavesK == kBlockWaves);
  static_assert(kTileM % (kWavesM * WeightMma::kHeight) == 0 &&
                    Given::kProjections * kTileN % (kWavesN * WeightMma::kWidth) == 0 &&
                    kTileK % (kWavesK * kSliceSteps * kPackedStep) == 0,
                "each wave has whole fragments and slices");
};

}  // namespace tw::gemm
