#pragma once

#include "templates/arch/cuda/wgmma_tiles.h"
#include "templates/gemm/hopper/args.h"
#include "templates/gemm/spec.h"
#include "templates/pipeline/mbarrier.h"
#include "templates/pipeline/tma_tile.h"

// What the producer and the consumers of the hopper tier's GEMM share: its Spec and shared memory.
namespace tw::gemm {

template <class Given>
struct HopperSpec : CommonSpec<Given> {
  using Operand = typename Given::Operand;      // what wgmma multiplies: In, or fp16 if the producer must upcast
  static constexpr int kTileM = Given::kTileM;  // of one block
  static constexpr int kTileN = Given::kTileN;  // of out, and of each projection
  static constexpr int kTileK = kPanelRowBytes / kSizeOf<Operand>;
  static constexpr int kStages = Given::kStages;
  static constexpr int kEpilogueStages = Given::kEpilogueStages;  // of the TMA epilogue; 0 stores from registers
  static constexpr int kClusterM = Given::kClusterM;              // 2: each block loads half of b, and multicasts it
  static constexpr int kClusterN = Given::kClusterN;              // 2: likewise with a
  static constexpr bool kSwapAB = Given::kSwapAB;      // b is wgmma's A operand, so that a small M is wgmma's N
  static constexpr bool kGathersA = Given::kGathersA;  // TMA can't load it, so the producer's threads do
  static constexpr bool kGathersB = Given::kGathersB;
  static constexpr int kProducerRegisters = Given::kProducerRegisters;  // for setmaxnreg

  static constexpr HopperBlockLayout kLayout{kTileM,
                                             kTileN,
                                             kTileK,
                                             kSwapAB,
                                             kStages,
                                             kEpilogueStages,
                                             Given::kScaleBlock,
                                             Given::kProjections,
                                             Given::kOutBlock != 0};
  static constexpr int kWgmmaTiles = kLayout.wgmma_tiles();
  static constexpr int kScaleBlocks = kLayout.scale_blocks();
  static constexpr int kPromotions = kLayout.promotions();
  static constexpr int kScaleColumns = kLayout.scale_columns();
  using Accumulator = WgmmaAccumulator<kLayout.wgmma_n()>;
  using Accumulators = Accumulator[Given::kProjections * kWgmmaTiles];  // b's, and then up's

  // Where a consumer's wgmma tile `m` starts, in the rows of wgmma's A operand.
  static TW_DEVICE int wgmma_row(int consumer, int m) { return (consumer * kWgmmaTiles + m) * kWarpgroupRows; }

  static_assert(kLayout.wgmma_m() == kLayout.consumers() * kWgmmaTiles * kWarpgroupRows, "wgmma's M is 64");
  static_assert(kLayout.wgmma_n() % 8 == 0 && kLayout.wgmma_n() <= kMaxWgmmaColumns, "wgmma's N is 8, 16, ... 256");
  static_assert(kBlockThreads == hopper_threads(kLayout.consumers()));
  static_assert(kClusterBlocks == kClusterM * kClusterN && kClusterBlocks <= 2);
  static_assert((kClusterM == 1 || !kGathersB) && (kClusterN == 1 || !kGathersA), "only TMA can multicast");
  static_assert(kEpilogueStages == 0 || (!kSwapAB && kSizeOf<typename Given::Out> == 2));
};

template <class Spec>
struct SharedStorage {
  using ATile = TmaTile<typename Spec::Operand, Spec::kTileM>;
  using BTile = TmaTile<typename Spec::Operand, Spec::kTileN>;
  using Pipeline = MbarrierPipeline<Spec::kLayout.barriers_offset(), Spec::kStages>;

  static constexpr int kStageBytes = Spec::kLayout.stage_bytes();
  static constexpr int kBScales = Spec::kLayout.b_scales();

  static TW_DEVICE ATile a(int stage) { return {shared_memory() + stage * kStageBytes}; }
  static TW_DEVICE BTile b(int stage, int projection) {
    return {a(stage).data + ATile::kBytes + projection * BTile::kBytes};
  }
  static TW_DEVICE float* a_scales(int stage, int block) {
    constexpr int kOffset = Spec::kLayout.scales_offset();
    constexpr int kPerBlock = Spec::kLayout.scales_per_block();
    return reinterpret_cast<float*>(shared_memory() + kOffset) + (stage * Spec::kScaleBlocks + block) * kPerBlock;
  }
  static TW_DEVICE float* b_scales(int stage, int block, int projection) {
    return a_scales(stage, block) + Spec::kTileM + projection * kBScales;
  }

  // One stage of the TMA epilogue: a wave's 16 rows, in boxes side by side, each swizzled as widely as it is long.
  struct OutTile {
    static constexpr int kBoxColumns = Spec::kLayout.out_box_columns();
    static constexpr int kBoxes = Spec::kTileN / kBoxColumns;
    static constexpr int kRowBytes = kBoxColumns * kSizeOf<typename Spec::Out>;
    static constexpr int kBoxBytes = kWaveRows * kRowBytes;

    TW_DEVICE char* box(int index) const { return data + index * kBoxBytes; }
    // Of `column` within the 16-byte chunk `chunk` of a row.
    TW_DEVICE char* at(int row, int chunk, int column) const {
      constexpr int kChunks = kRowBytes / kChunkBytes;
      const int swizzle = row * kRowBytes / kPanelRowBytes % kChunks;
      char* own = data + row * kRowBytes + column * kSizeOf<typename Spec::Out>;
      return own + chunk / kChunks * kBoxBytes + (chunk % kChunks ^ swizzle) * kChunkBytes;
    }

    char* data;
  };
  static TW_DEVICE OutTile out(int consumer_wave, int stage) {
    constexpr int kOffset = Spec::kLayout.out_offset();
    constexpr int kBytes = OutTile::kBoxes * OutTile::kBoxBytes;
    return {shared_memory() + kOffset + (consumer_wave * Spec::kEpilogueStages + stage) * kBytes};
  }
};

}  // namespace tw::gemm
