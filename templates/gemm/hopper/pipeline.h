#pragma once

#include "templates/common/memory.h"
#include "templates/gemm/hopper/args.h"
#include "templates/gemm/tile_scheduler.h"
#include "templates/pipeline/mbarrier.h"
#include "templates/pipeline/tma_tile.h"

namespace tw {

// What the copying and the computing waves of a block share: its work, and the slots through which tiles pass.
//
// The two blocks of a cluster have tiles one above the other, or side by side. Each loads half of the operand that they
// have in common, for both.
template <class Spec>
struct GemmStages {
  static constexpr int kStep = kPanelRowBytes / kSizeOf<typename Spec::Operand>;
  static constexpr HopperGemmLayout kLayout{Spec::kTileM, Spec::kTileN, Spec::kSwap,    Spec::kStages,
                                            kStep,        Spec::kBlock, Spec::kOutSlots};
  static constexpr bool kScaled = Spec::kBlock != 0;
  static constexpr int kSpans = kLayout.spans();
  static constexpr int kScaleColumns = kLayout.scale_columns();
  static constexpr bool kUsesTma = !Spec::kGathersA || !Spec::kGathersB;
  static constexpr bool kUsesThreads = kScaled || Spec::kGathersA || Spec::kGathersB;
  // Only wgmma needs a fence after a copy, so a wave that copies nothing but scales never waits for them.
  static constexpr bool kArrivesLater = kScaled && !Spec::kGathersA && !Spec::kGathersB;

  using Tile = OutputTile<Spec::kGrouping, Spec::kTileM * Spec::kClusterM, Spec::kTileN * Spec::kClusterN>;
  using Slots = MbarrierPipeline<kLayout.ring_offset(), Spec::kStages>;

  static TW_DEVICE void init_barriers() {
    constexpr int kReleases = kClusterBlocks * kLayout.groups() * kWarpgroupWaves;
    Slots::init((kUsesTma ? 1 : 0) + (kArrivesLater ? kWaveSize : kUsesThreads ? 1 : 0), kReleases);
  }

  // Where this block's part of the cluster's tile starts. It may lie wholly outside the matrix.
  static TW_DEVICE int first_row() { return Spec::kClusterM > 1 ? cluster_rank() * Spec::kTileM : 0; }
  static TW_DEVICE int first_column() { return Spec::kClusterN > 1 ? cluster_rank() * Spec::kTileN : 0; }

  using ATile = TmaTile<typename Spec::Operand, Spec::kTileM>;
  using BTile = TmaTile<typename Spec::Operand, Spec::kTileN>;

  static TW_DEVICE ATile a(int stage) { return {shared_memory() + stage * (ATile::kBytes + BTile::kBytes)}; }
  static TW_DEVICE BTile b(int stage) { return {a(stage).data + ATile::kBytes}; }
  // As wgmma takes them.
  static TW_DEVICE Choose<Spec::kSwap, BTile, ATile> left(int stage) {
    return {Spec::kSwap ? b(stage).data : a(stage).data};
  }
  static TW_DEVICE Choose<Spec::kSwap, ATile, BTile> right(int stage) {
    return {Spec::kSwap ? a(stage).data : b(stage).data};
  }
  static TW_DEVICE char* out() {
    constexpr int kOffset = kLayout.out_offset();
    return shared_memory() + kOffset;
  }
  static TW_DEVICE float* a_scales(int slot, int span) {
    constexpr int kOffset = kLayout.scales_offset();
    constexpr int kFloats = kLayout.span_floats();
    return reinterpret_cast<float*>(shared_memory() + kOffset) + (slot * kSpans + span) * kFloats;
  }
  static TW_DEVICE float* b_scales(int slot, int span) { return a_scales(slot, span) + Spec::kTileM; }

  // Calls `visit(tile)` for each of this cluster's pieces of work.
  template <class Visit>
  static TW_DEVICE void for_each_tile(const HopperGemmArgs& args, const Visit& visit) {
    if constexpr (Spec::kGrouping == kMaskedGroups) {
      for_each_masked_tile(args.gemm, args.clusters, visit);
    } else {
      const int count = static_cast<int>(args.gemm.work_count());
      for (int work = block_index() / kClusterBlocks; work < count; work += args.clusters) {
        const Tile tile(args.gemm, work);
        if (!tile.empty()) visit(tile);
      }
    }
  }

 private:
  // Only the tiles in use are dealt out. The empty ones recur with a period, which could leave most clusters idle.
  template <class Visit>
  static TW_DEVICE void for_each_masked_tile(const GemmArgs& args, int clusters, const Visit& visit) {
    constexpr int kRows = Spec::kTileM * Spec::kClusterM;
    int work = block_index() / kClusterBlocks;
    for (int expert = 0; expert < args.experts; ++expert) {
      const int height = ceil_div(min(max(args.row_counts[expert], 0), args.m), kRows);
      const int count = height * args.column_tiles * args.splits.count;
      for (; work < count; work += clusters) {
        const int across = work / height;
        visit(Tile(args, expert * ceil_div(args.m, kRows) + work % height, across % args.column_tiles,
                   across / args.column_tiles));
      }
      work -= count;
    }
  }
};

}  // namespace tw
