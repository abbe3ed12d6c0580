#pragma once

#include "templates/attention/hopper/args.h"
#include "templates/attention/query_tile.h"
#include "templates/pipeline/mbarrier.h"
#include "templates/pipeline/tma_tile.h"

namespace tw {

// What the copying and the computing waves of a block share: its work, and the slots through which tiles pass.
template <class Spec>
struct AttentionStages {
  static constexpr HopperAttentionLayout kLayout{Spec::kHeadDim,  Spec::kVDim,     Spec::kVInK,
                                                 Spec::kTileRows, Spec::kTileKeys, Spec::kStages};
  // Half of the copying waves bring keys; the others bring queries and values.
  static constexpr int kWavesEach = kWarpgroupWaves / 2;

  using Tile = QueryTile<Spec, Spec::kTileRows, Spec::kTileKeys>;
  using QueryRing = MbarrierPipeline<kLayout.q_ring_offset(), 1>;
  using KeyRing = MbarrierPipeline<kLayout.k_ring_offset(), Spec::kStages>;
  // Where the values lie in the keys, this is a second position in the same ring.
  using ValueRing = MbarrierPipeline<Spec::kVInK ? kLayout.k_ring_offset() : kLayout.v_ring_offset(), Spec::kStages>;
  using GroupRing = MbarrierPipeline<kLayout.group_ring_offset(), 1>;

  static TW_DEVICE void init_barriers() {
    constexpr int kScoringWaves = kLayout.row_groups() * kWarpgroupWaves;
    constexpr int kAllWaves = kLayout.groups() * kWarpgroupWaves;
    QueryRing::init(kWavesEach, kScoringWaves);
    if constexpr (!Spec::kVInK) KeyRing::init(1, kScoringWaves);
    ValueRing::init(1, kAllWaves);
    GroupRing::init(kWarpgroupWaves, kWarpgroupWaves);
  }

  using QTile = TmaTile<typename Spec::In, Spec::kTileRows, kLayout.q_panels()>;
  using KTile = TmaTile<typename Spec::In, Spec::kTileKeys, kLayout.k_panels()>;
  using VTile = TmaTile<typename Spec::In, Spec::kTileKeys, kLayout.v_panels()>;

  static TW_DEVICE QTile queries() { return {shared_memory()}; }
  static TW_DEVICE KTile keys(int stage) {
    constexpr int kOffset = kLayout.k_offset();
    return {shared_memory() + kOffset + stage * KTile::kBytes};
  }
  static TW_DEVICE VTile values(int stage) {
    constexpr int kOffset = kLayout.v_offset();
    return {Spec::kVInK ? keys(stage).data : shared_memory() + kOffset + stage * VTile::kBytes};
  }

  // Calls `visit(tile)` for each of this block's work items. They come longest first, so the blocks draw them in
  // alternating order, which evens out their shares.
  template <class Visit>
  static TW_DEVICE void for_each_tile(const HopperAttentionArgs& args, const Visit& visit) {
    int place = block_index();
    for (int left = args.work_items; left > 0; left -= args.blocks) {
      if (place < left) {
        const Tile tile(args.attention, args.work_items - left + place);
        if (!tile.empty()) visit(tile);
      }
      place = args.blocks - 1 - place;
    }
  }
};

}  // namespace tw
