#pragma once

#include "templates/attention/hopper/args.h"
#include "templates/attention/query_tile.h"
#include "templates/pipeline/mbarrier.h"
#include "templates/pipeline/tma_tile.h"

namespace tw::attention {

// What a block's producer and consumers share: its tiles, the pipelines that guard them, and the tile scheduler.
template <class Spec>
struct SharedStorage {
  using Tile = QueryTile<Spec, Spec::kTileKeys>;
  using QueryPipeline = MbarrierPipeline<Spec::kLayout.q_barriers(), 1>;
  using KeyPipeline = MbarrierPipeline<Spec::kLayout.k_barriers(), Spec::kStages>;
  // Where the values lie in the keys, this is a second position in the same pipeline.
  using ValuePipeline =
      MbarrierPipeline<Spec::kVInK ? Spec::kLayout.k_barriers() : Spec::kLayout.v_barriers(), Spec::kStages>;
  using ConsumerPipeline = MbarrierPipeline<Spec::kLayout.consumer_barriers(), 1>;

  static TW_DEVICE void init_barriers() {
    constexpr int kScoringWaves = Spec::kLayout.row_groups() * kWarpgroupWaves;
    constexpr int kAllWaves = Spec::kLayout.groups() * kWarpgroupWaves;
    QueryPipeline::init(HopperLayout::kProducerWavesEach, kScoringWaves);
    if constexpr (!Spec::kVInK) KeyPipeline::init(1, kScoringWaves);
    ValuePipeline::init(1, kAllWaves);
    ConsumerPipeline::init(kWarpgroupWaves, kWarpgroupWaves);
  }

  using QTile = TmaTile<typename Spec::In, Spec::kTileRows, Spec::kLayout.q_panels()>;
  using KTile = TmaTile<typename Spec::In, Spec::kTileKeys, Spec::kLayout.k_panels()>;
  using VTile = TmaTile<typename Spec::In, Spec::kTileKeys, Spec::kLayout.v_panels()>;

  static TW_DEVICE QTile queries() { return {shared_memory()}; }
  static TW_DEVICE KTile keys(int stage) {
    constexpr int kOffset = Spec::kLayout.k_offset();
    return {shared_memory() + kOffset + stage * KTile::kBytes};
  }
  static TW_DEVICE VTile values(int stage) {
    constexpr int kOffset = Spec::kLayout.v_offset();
    return {Spec::kVInK ? keys(stage).data : shared_memory() + kOffset + stage * VTile::kBytes};
  }

  // Calls `visit(tile)` for each of this block's work items. They come longest first, so the blocks draw them in
  // alternating order, which evens out their shares.
  template <class Visit>
  static TW_DEVICE void for_each_tile(const HopperArgs& args, const Visit& visit) {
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

}  // namespace tw::attention
