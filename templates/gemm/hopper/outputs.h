#pragma once

#include "templates/gemm/epilogue.h"
#include "templates/gemm/hopper/spec.h"
#include "templates/gemm/hopper/tile_scheduler.h"

// The hopper tier's side of the epilogue: how a tile's outputs lie, and how they are stored.
namespace tw::gemm {

// One consumer's accumulators. With swap, their rows are the columns of out.
template <class Spec>
class ConsumerOutputs {
  using Tile = typename PersistentTileScheduler<Spec>::Tile;
  using Accumulator = typename Spec::Accumulator;
  using OutTile = typename SharedStorage<Spec>::OutTile;
  using Out = typename Spec::Out;
  static constexpr bool kSwapAB = Spec::kSwapAB;
  static constexpr int kWgmmaRows = Spec::kWgmmaTiles * Accumulator::kRows;  // of a thread

 public:
  TW_DEVICE ConsumerOutputs(typename Spec::Accumulators& acc, int consumer) : acc_(acc), consumer_(consumer) {}

  // See IsOutputs.
  static constexpr int kRows = kSwapAB ? 2 * Accumulator::kRuns : kWgmmaRows;
  static constexpr int kRuns = kSwapAB ? kWgmmaRows : Accumulator::kRuns;
  static constexpr int kRun = kSwapAB ? 1 : 2;
  static constexpr int kStrips = kSwapAB ? Spec::kWgmmaTiles : 1;
  static constexpr int kStrip = kSwapAB ? kWaveRows : Spec::kTileN;

  TW_DEVICE int row(int i) const { return kSwapAB ? Accumulator::column(i / 2) + i % 2 : wgmma_row(i); }
  TW_DEVICE int column(int run) const { return kSwapAB ? wgmma_row(run) : Accumulator::column(run); }
  static TW_DEVICE float row_max(float value) {
    return kSwapAB ? wave_max<Accumulator::kRowLanes>(value) : Accumulator::row_max(value);
  }
  TW_DEVICE float& at(int projection, int i, int run, int j) {
    const int down = kSwapAB ? run : i;
    const int across = kSwapAB ? i : 2 * run + j;
    Accumulator& acc = acc_[projection * Spec::kWgmmaTiles + down / Accumulator::kRows];
    return acc.pair(down % Accumulator::kRows, across / 2)[across % 2];
  }

  // `tile` is the block's own.
  TW_DEVICE void store(const Tile& tile, const HopperArgs& args) {
    if (!try_tma_store(tile, args)) store_from_registers(tile, args.gemm.n);
  }

  // Shared memory must outlive the stores that read it.
  static TW_DEVICE void finish() {
    if constexpr (Spec::kEpilogueStages > 0) {
      if (lane_index() == 0) tma_store_wait<0>();
    }
  }

 private:
  TW_DEVICE int wgmma_row(int index) const {
    return Spec::wgmma_row(consumer_, index / Accumulator::kRows) + Accumulator::row(index % Accumulator::kRows);
  }

  // The asynchronous TMA epilogue: a wave goes on to its next tile while TMA stores this one.
  TW_DEVICE bool try_tma_store(const Tile& tile, const HopperArgs& args) const {
    if constexpr (Spec::kEpilogueStages == 0) {
      return false;
    } else {
      const int first_row = Spec::wgmma_row(consumer_, 0) + wave_index() % kWarpgroupWaves * kWaveRows;
      const int end_row = first_row + (Spec::kWgmmaTiles - 1) * kWarpgroupRows + kWaveRows;
      // A tensor map ends where the matrix does, but not where a masked expert's rows do.
      if (!args.tma_epilogue || (Spec::kGrouping != kOneGroup && end_row > tile.rows)) return false;
      TW_UNROLL
      for (int m = 0; m < Spec::kWgmmaTiles; ++m) {
        start_tma_store(acc_[m], m % Spec::kEpilogueStages, args.out, tile.first_column,
                        tile.first_row + first_row + m * kWarpgroupRows, tile.expert);
      }
      return true;
    }
  }

  static TW_DEVICE void start_tma_store(const Accumulator& acc, int stage, const TensorMap& map, int column, int row,
                                        int expert) {
    const OutTile out = SharedStorage<Spec>::out(wave_index() - kWarpgroupWaves, stage);
    if (lane_index() == 0) tma_store_wait<Spec::kEpilogueStages - 1>();
    wave_barrier();
    // A run of the accumulator is one chunk, and a thread's two rows have the same swizzle.
    TW_UNROLL
    for (int run = 0; run < Accumulator::kRuns; ++run) {
      char* to = out.at(Accumulator::row(0) % kWaveRows, run, Accumulator::column(0));
      TW_UNROLL
      for (int i = 0; i < Accumulator::kRows; ++i) {
        store_aligned<4>(to + i * kSwizzleRows * OutTile::kRowBytes, {{acc.template rounded<Out>(i, run)}});
      }
    }
    fence_proxy_async();
    wave_barrier();
    if (lane_index() != 0) return;
    TW_UNROLL
    for (int box = 0; box < OutTile::kBoxes; ++box) {
      tma_store(out.box(box), map, column + box * OutTile::kBoxColumns, row, expert, 0);
    }
    tma_store_commit();
  }

  TW_DEVICE void store_from_registers(const Tile& tile, int columns) {
    TW_UNROLL
    for (int i = 0; i < kRows; ++i) {
      char* to = tile.out_row(row(i));
      if constexpr (kSwapAB) {
        if (to == nullptr) continue;
        TW_UNROLL
        for (int run = 0; run < kRuns; ++run) {
          store_in_row<Out, 1>(to, tile.first_column + column(run), columns, &at(0, i, run, 0));
        }
      } else {
        acc_[i / Accumulator::kRows].template store_row<Out>(i % Accumulator::kRows,
                                                             to + int64{tile.first_column} * kSizeOf<Out>,
                                                             to == nullptr ? 0 : columns - tile.first_column);
      }
    }
  }

  typename Spec::Accumulators& acc_;
  int consumer_;
};

}  // namespace tw::gemm
