#pragma once

#include "templates/arch/cuda/wgmma_tiles.h"
#include "templates/gemm/hopper_packed/args.h"
#include "templates/gemm/spec.h"
#include "templates/pipeline/mbarrier.h"
#include "templates/pipeline/tma_tile.h"

// What the producer and the consumers of the hopper tier's GEMM for packed weights share: its Spec and shared memory.
namespace tw::gemm {

template <class Given>
struct HopperPackedSpec : CommonSpec<Given> {
  static constexpr int kTileM = Given::kTileM;  // wgmma's N
  static constexpr int kTileN = Given::kTileN;  // of one block's out, and of each projection
  static constexpr int kTileK = Given::kTileK;
  static constexpr int kStages = Given::kStages;
  static constexpr int kClusterM = 1;
  static constexpr int kClusterN = Given::kClusterN;   // 2: each block loads half of a, and multicasts it
  static constexpr bool kGathersA = Given::kGathersA;  // its rows are scattered, so the producer's threads load them
  static constexpr bool kPromotes = Given::kPromotes;  // In can't hold a scaled weight, so accumulators are scaled
  static constexpr int kProducerRegisters = Given::kProducerRegisters;  // for setmaxnreg

  static constexpr HopperPackedBlockLayout kLayout{kTileM,
                                                   kTileN,
                                                   kTileK,
                                                   kStages,
                                                   CommonSpec<Given>::kWeights,
                                                   kPromotes,
                                                   Given::kProjections,
                                                   Given::kOutBlock != 0};
  static constexpr int kWgmmaTiles = kLayout.wgmma_tiles();
  static constexpr int kThreadColumns = kLayout.thread_columns();
  using Accumulator = WgmmaAccumulator<kTileM>;
  using Accumulators = Accumulator[kLayout.accumulators()];  // b's, and then up's

  // The first of this thread's columns in the tile, each of which is a row of the weights. wgmma doesn't care which row
  // it is given where, so a thread takes adjacent ones: one load brings their words, and one store takes their outputs.
  // Column j is row j % 2 of the thread's wgmma tile j / 2.
  static TW_DEVICE int first_column(int consumer) {
    constexpr int kWaveColumns = kLayout.wave_columns();
    const int in_order = lane_index() / Accumulator::kRowLanes * kThreadColumns;
    // Lanes that load together must be two chunks apart, since the swizzle puts their other words in between.
    const int in_wave = (in_order & ~12) | (in_order & 4) << 1 | (in_order & 8) >> 1;
    return (consumer * kWarpgroupWaves + wave_index() % kWarpgroupWaves) * kWaveColumns + in_wave;
  }

  static_assert(kLayout.weights.is_packed() && Given::kAlign == kChunkBytes);
  static_assert(kWgmmaTiles == 1 || kWgmmaTiles == 2, "a thread's words are one load");
  static_assert(kTileM % 8 == 0 && kTileM <= kMaxWgmmaColumns, "wgmma's N is 8, 16, ... 256");
  static_assert(kTileK % (2 * kLayout.slice_k()) == 0);
  static_assert(kBlockThreads == hopper_threads(kLayout.consumers()));
  static_assert(kClusterBlocks == kClusterN && (kClusterN == 1 || !kGathersA), "only TMA can multicast");
};

template <class Spec>
struct PackedStorage {
  using APanel = TmaTile<typename Spec::In, Spec::kTileM>;
  using ATile = TmaTile<typename Spec::In, Spec::kTileM, Spec::kTileK / APanel::kPanelColumns>;
  using Pipeline = MbarrierPipeline<Spec::kLayout.barriers_offset(), Spec::kStages>;

  static constexpr int kStageBytes = Spec::kLayout.stage_bytes();
  static constexpr int kElementBytes = Spec::kLayout.element_bytes();
  static constexpr int kScalesOffset = Spec::kLayout.scales_offset();
  static constexpr int kScalesPitch = Spec::kLayout.scales_pitch();
  static constexpr int kZerosAfter = Spec::kLayout.zeros_after();

  static TW_DEVICE ATile a(int stage) { return {shared_memory() + stage * kStageBytes}; }
  // [panels][steps][4 words][16 rows], with the 128-byte swizzle
  static TW_DEVICE char* elements(int stage, int projection) {
    return a(stage).data + ATile::kBytes + projection * kElementBytes;
  }
  // Each is [panels][groups][16 rows].
  static TW_DEVICE char* scales(int stage, int projection) {
    return shared_memory() + kScalesOffset + (stage * Spec::kProjections + projection) * kScalesPitch;
  }
  static TW_DEVICE char* zeros(int stage, int projection) { return scales(stage, projection) + kZerosAfter; }
};

}  // namespace tw::gemm
