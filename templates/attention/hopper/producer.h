#pragma once

#include "templates/attention/check_lengths.h"
#include "templates/attention/hopper/pipeline.h"
#include "templates/pipeline/tma_tile.h"

namespace tw {

// The copying waves. Each slot is always filled by the same wave, which can therefore wait for its own copies without
// holding up those of other slots.
template <class Spec>
class AttentionCopier {
 public:
  static TW_DEVICE void run(const HopperAttentionArgs& args, int wave) {
    const int part = wave % Stages::kWavesEach;
    if (wave < Stages::kWavesEach) {
      typename Stages::KeyRing ring;
      Stages::for_each_tile(args, [&](const Tile& tile) { copy_cache<false>(args, tile, ring, part); });
      // These waves are idle while the last tile is computed.
      constexpr int kThreads = Stages::kWavesEach * kWaveSize;
      for (int sequence = block_index() * kThreads + thread_index(); sequence < args.attention.batch.sequences;
           sequence += args.blocks * kThreads) {
        check_lengths<Spec>(args.attention, sequence);
      }
      return;
    }
    typename Stages::QueryRing query_ring;
    typename Stages::ValueRing ring;
    Stages::for_each_tile(args, [&](const Tile& tile) {
      if (tile.steps() == 0) return;
      copy_queries(tile, query_ring, part);
      if constexpr (!Spec::kVInK) copy_cache<true>(args, tile, ring, part);
    });
  }

  // It needs nothing that the previous kernel wrote.
  static TW_DEVICE void prefetch(const HopperAttentionArgs& args) {
    if (thread_index() != kWaveSize || args.box_keys == 0) return;
    prefetch_map(args.k);
    if constexpr (!Spec::kVInK) prefetch_map(args.v);
  }

 private:
  using T = typename Spec::In;
  using Stages = AttentionStages<Spec>;
  using Tile = typename Stages::Tile;

  static TW_DEVICE void copy_queries(const Tile& tile, typename Stages::QueryRing& ring, int part) {
    constexpr int kRows = Spec::kTileRows / Stages::kWavesEach;
    Gather<T, T, kRows, Stages::kLayout.q_panels(), max(Spec::kAlign, kSizeOf<T>)> gather;
    gather.aim([&](int row) { return tile.q_row(part * kRows + row); });
    ring.producer_acquire();
    gather.fetch(Stages::queries().from_row(part * kRows), 0, Spec::kHeadDim);
    finish_copies();
    ring.producer_commit();
    ring.advance();
  }

  template <bool Values, class Ring>
  static TW_DEVICE void copy_cache(const HopperAttentionArgs& args, const Tile& tile, Ring& ring, int part) {
    using To = Choose<Values, typename Stages::VTile, typename Stages::KTile>;
    for (int step = 0; step < tile.steps(); ++step, ring.advance()) {
      if (ring.stage() % Stages::kWavesEach != part) continue;
      const To to{Values ? Stages::values(ring.stage()).data : Stages::keys(ring.stage()).data};
      const int first = tile.first_key(step);
      // TMA takes whole boxes, and a key that no row sees may hold NaN, which a weight of zero would not hide.
      if (Spec::kTma && args.box_keys != 0 && tile.sees(first) && tile.sees(first + Spec::kTileKeys - 1)) {
        copy_boxes(Values ? args.v : args.k, args.box_keys, tile, first, ring, to);
      } else {
        const CacheView& cache = Values ? args.attention.v : args.attention.k;
        Gather<typename Spec::Kv, T, Spec::kTileKeys, To::kPanels, Spec::kAlign> gather;
        gather.aim([&](int key) { return tile.cache_row(cache, first + key); });
        ring.producer_acquire();
        gather.fetch(to, 0, Values ? Spec::kVDim : Spec::kHeadDim);
        finish_copies();
        ring.producer_commit();
      }
    }
  }

  // Each lane looks up one box's page, before the slot is free. A key with no page has a negative one, and reads zeros.
  template <class Ring, IsTmaTile To>
  static TW_DEVICE void copy_boxes(const TensorMap& map, int box_keys, const Tile& tile, int first, const Ring& ring,
                                   To to) {
    const int key = lane_index() * box_keys;
    const bool has_box = key < Spec::kTileKeys;
    const KeyPlace place = tile.place(first + (has_box ? key : 0));
    if (Spec::kPrefetch && has_box) {
      TW_UNROLL
      for (int panel = 0; panel < To::kPanels; ++panel) {
        prefetch_box(map, panel * To::kPanelColumns, tile.kv_head(), place.slot, place.page);
      }
    }
    ring.producer_acquire();
    if (lane_index() == 0) mbarrier_arrive_expecting(ring.full_barrier(), To::kBytes);
    wave_barrier();
    if (!has_box) return;
    TW_UNROLL
    for (int panel = 0; panel < To::kPanels; ++panel) {
      tma_load(to.from_panel(panel).from_row(key).data, map, ring.full_barrier(), panel * To::kPanelColumns,
               tile.kv_head(), place.slot, place.page);
    }
  }
};

}  // namespace tw
