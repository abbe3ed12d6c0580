#pragma once

#include "templates/arch/cuda/wgmma_accumulator.h"
#include "templates/gemm/hopper/pipeline.h"

namespace tw {

// Stores a wave's 16 rows through shared memory and TMA. The wave then goes on to the next tile, where its own stores
// would have held it up for as long as memory takes.
template <class Spec>
class BoxStore {
 public:
  // `corner` is where the wave's rows start in `map`.
  static TW_DEVICE void start(const WgmmaAccumulator<Spec::kTileN>& sum, int run, const TensorMap& map, int column,
                              int row, int expert) {
    constexpr int kWaveBytes = kBoxes * kBoxBytes;
    const int place = (wave_index() - kWarpgroupWaves) * Spec::kOutSlots + run % Spec::kOutSlots;
    char* boxes = GemmStages<Spec>::out() + place * kWaveBytes;
    if (lane_index() == 0) tma_store_wait<Spec::kOutSlots - 1>();
    wave_barrier();
    write(sum, boxes);
    fence_proxy_async();
    wave_barrier();
    if (lane_index() != 0) return;
    TW_UNROLL
    for (int box = 0; box < kBoxes; ++box)
      tma_store(boxes + box * kBoxBytes, map, column + box * kColumns, row, expert, 0);
    tma_store_commit();
  }

  // Shared memory must outlive the stores that read it.
  static TW_DEVICE void finish() {
    if (lane_index() == 0) tma_store_wait<0>();
  }

 private:
  using Sum = WgmmaAccumulator<Spec::kTileN>;
  static constexpr int kColumns = GemmStages<Spec>::kLayout.out_box_columns();
  static constexpr int kRowBytes = kColumns * kSizeOf<typename Spec::Out>;
  static constexpr int kBoxBytes = kWaveRows * kRowBytes;
  static constexpr int kBoxes = Spec::kTileN / kColumns;

  // A box is swizzled as widely as its rows are long.
  static TW_DEVICE void write(const Sum& sum, char* boxes) {
    constexpr int kChunkBytes = 16;
    constexpr int kChunks = kRowBytes / kChunkBytes;
    const int row = Sum::row(0) % kWaveRows;
    const int flip = row * kRowBytes / kPanelRowBytes % kChunks;
    char* own = boxes + row * kRowBytes + Sum::column(0) * kSizeOf<typename Spec::Out>;
    TW_UNROLL
    for (int run = 0; run < Sum::kRuns; ++run) {
      char* to = own + run / kChunks * kBoxBytes + (run % kChunks ^ flip) * kChunkBytes;
      TW_UNROLL
      for (int i = 0; i < Sum::kRows; ++i) {
        store_aligned<4>(to + i * kSwizzleRows * kRowBytes, {{sum.template rounded<typename Spec::Out>(i, run)}});
      }
    }
  }
};

}  // namespace tw
