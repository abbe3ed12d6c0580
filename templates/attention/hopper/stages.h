#pragma once

#include "templates/attention/hopper/args.h"
#include "templates/attention/query_tile.h"
#include "templates/hopper/ring.h"

namespace tw {

// What the copying and the computing waves of a block share: its work, and the slots through which tiles pass.
template <class Spec>
struct AttentionStages {
  static constexpr HopperAttentionLayout kLayout{Spec::kHeadDim,  Spec::kVDim,     Spec::kVInK,
                                                 Spec::kTileRows, Spec::kTileKeys, Spec::kStages};
  // Half of the copying waves bring keys; the others bring queries and values.
  static constexpr int kWavesEach = kGroupWaves / 2;

  using Tile = QueryTile<Spec, Spec::kTileRows, Spec::kTileKeys>;
  using QueryRing = Ring<kLayout.q_ring_offset(), 1>;
  using KeyRing = Ring<kLayout.k_ring_offset(), Spec::kStages>;
  // Where the values lie in the keys, this is a second position in the same ring.
  using ValueRing = Ring<Spec::kVInK ? kLayout.k_ring_offset() : kLayout.v_ring_offset(), Spec::kStages>;
  using GroupRing = Ring<kLayout.group_ring_offset(), 1>;

  static TW_DEVICE void init_barriers() {
    constexpr int kScoringWaves = kLayout.row_groups() * kGroupWaves;
    constexpr int kAllWaves = kLayout.groups() * kGroupWaves;
    QueryRing::init(kWavesEach, kScoringWaves);
    if constexpr (!Spec::kVInK) KeyRing::init(1, kScoringWaves);
    ValueRing::init(1, kAllWaves);
    GroupRing::init(kGroupWaves, kGroupWaves);
  }

  static TW_DEVICE char* queries() { return shared_memory(); }
  static TW_DEVICE char* keys(int slot) {
    constexpr int kOffset = kLayout.k_offset();
    constexpr int kBytes = kLayout.k_bytes();
    return shared_memory() + kOffset + slot * kBytes;
  }
  static TW_DEVICE char* values(int slot) {
    constexpr int kOffset = kLayout.v_offset();
    constexpr int kBytes = kLayout.v_bytes();
    return Spec::kVInK ? keys(slot) : shared_memory() + kOffset + slot * kBytes;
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
