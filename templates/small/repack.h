#pragma once

#include "templates/small/repack_row.h"
#include "templates/small/run.h"

namespace tw::repack {

template <class Given>
struct Spec {
  static constexpr auto kLayout = static_cast<CheckpointLayout>(Given::kLayout);
  static constexpr int kAlign = Given::kAlign;  // bytes, of the rows of `values`
  static_assert(kIsAlignment<kAlign, uint8>);
  static_assert(kBlockThreads == kTilePanels * kTileSteps * kPanelRows);
};

template <int Align>
struct GlobalMemory {
  template <int Bytes>
  static TW_DEVICE uint32 load(const void* from) {
    return load_aligned<Bytes>(from).word[0];
  }
  template <int Bytes>
  static TW_DEVICE void store(void* to, uint32 bits) {
    store_aligned<Bytes>(to, Words<Bytes>{{bits}});
  }
  static TW_DEVICE StepElements load_step(const char* from, int bytes) {
    return load_bytes<kSizeOf<StepElements>, Align>(from, bytes);
  }
};

// A thread has one step of one row. Sixteen adjacent lanes have a panel's rows, so each store fills 64 bytes.
template <class Given>
struct Kernel {
  using Args = repack::Args;
  using S = Spec<Given>;

  static TW_DEVICE void run(const Args& args) {
    const int place = thread_index() % kPanelRows;
    const int step_in_tile = thread_index() / kPanelRows % kTileSteps;
    const int panel_in_tile = thread_index() / (kPanelRows * kTileSteps);
    const int groups_in_tile = kTileSteps * kPackedStep / args.packed.format.group;
    for_block_items(args.tiles(), [&](int64 tile) {
      const int64 band = tile / args.tiles_across();
      const int across = static_cast<int>(tile % args.tiles_across());
      const int panel = static_cast<int>(band % args.tiles_down()) * kTilePanels + panel_in_tile;
      if (panel >= args.panels()) return;
      const RowPacker<S::kLayout, GlobalMemory<S::kAlign>> row(args, band / args.tiles_down(),
                                                               panel * kPanelRows + place);
      const int step = across * kTileSteps + step_in_tile;
      if (step < args.packed.steps()) row.write_step(step);
      const int end = min((across + 1) * groups_in_tile, args.packed.groups());
      for (int group = across * groups_in_tile + step_in_tile; group < end; group += kTileSteps) row.write_group(group);
      if (step == 0) row.write_end();
    });
  }
};

}  // namespace tw::repack
