#pragma once

#include "templates/attention/check_lengths.h"
#include "templates/attention/hopper/stages.h"
#include "templates/hopper/panel.h"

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
  static constexpr int kKeyPanelBytes = panel_bytes(Spec::kTileKeys);

  static TW_DEVICE void copy_queries(const Tile& tile, typename Stages::QueryRing& ring, int part) {
    constexpr int kRows = Spec::kTileRows / Stages::kWavesEach;
    Gather<T, T, kRows, Stages::kLayout.q_panels(), max(Spec::kAlign, kSizeOf<T>)> gather;
    gather.aim([&](int row) { return tile.q_row(part * kRows + row); });
    ring.wait_until_free();
    gather.fetch(Stages::queries() + panel_bytes(part * kRows), panel_bytes(Spec::kTileRows), 0, Spec::kHeadDim);
    finish_copies();
    ring.publish();
    ring.advance();
  }

  template <bool Values, class Ring>
  static TW_DEVICE void copy_cache(const HopperAttentionArgs& args, const Tile& tile, Ring& ring, int part) {
    constexpr int kPanels = Values ? Stages::kLayout.v_panels() : Stages::kLayout.k_panels();
    for (int step = 0; step < tile.steps(); ++step, ring.advance()) {
      if (ring.slot() % Stages::kWavesEach != part) continue;
      char* to = Values ? Stages::values(ring.slot()) : Stages::keys(ring.slot());
      const int first = tile.first_key(step);
      // TMA takes whole boxes, and a key that no row sees may hold NaN, which a weight of zero would not hide.
      if (Spec::kTma && args.box_keys != 0 && tile.sees(first) && tile.sees(first + Spec::kTileKeys - 1)) {
        copy_boxes<kPanels>(Values ? args.v : args.k, args.box_keys, tile, first, ring, to);
      } else {
        const CacheView& cache = Values ? args.attention.v : args.attention.k;
        Gather<typename Spec::Kv, T, Spec::kTileKeys, kPanels, Spec::kAlign> gather;
        gather.aim([&](int key) { return tile.cache_row(cache, first + key); });
        ring.wait_until_free();
        gather.fetch(to, kKeyPanelBytes, 0, Values ? Spec::kVDim : Spec::kHeadDim);
        finish_copies();
        ring.publish();
      }
    }
  }

  // Each lane looks up one box's page, before the slot is free. A key with no page has a negative one, and reads zeros.
  template <int Panels, class Ring>
  static TW_DEVICE void copy_boxes(const TensorMap& map, int box_keys, const Tile& tile, int first, const Ring& ring,
                                   char* to) {
    const int key = lane_index() * box_keys;
    const bool has_box = key < Spec::kTileKeys;
    const KeyPlace place = tile.place(first + (has_box ? key : 0));
    if (Spec::kPrefetch && has_box) {
      TW_UNROLL
      for (int panel = 0; panel < Panels; ++panel) {
        prefetch_box(map, panel * HopperAttentionLayout::kPanelColumns, tile.kv_head(), place.slot, place.page);
      }
    }
    ring.wait_until_free();
    if (lane_index() == 0) mbarrier_arrive_expecting(ring.full_barrier(), Panels * kKeyPanelBytes);
    wave_barrier();
    if (!has_box) return;
    TW_UNROLL
    for (int panel = 0; panel < Panels; ++panel) {
      tma_load(to + panel * kKeyPanelBytes + panel_bytes(key), map, ring.full_barrier(),
               panel * HopperAttentionLayout::kPanelColumns, tile.kv_head(), place.slot, place.page);
    }
  }
};

}  // namespace tw
