#pragma once

#include "templates/gemm/hopper/tile_scheduler.h"
#include "templates/gemm/hopper_packed/spec.h"

namespace tw::gemm {

// One consumer's accumulators, as the epilogue sees them. Their columns are the rows of out, and in each of those a
// thread has one run. A wave's runs make whole sectors of 16-bit outputs, so they are stored from registers.
template <class Spec>
class PackedOutputs {
  using Tile = typename PersistentTileScheduler<Spec>::Tile;
  using Accumulator = typename Spec::Accumulator;
  using Out = typename Spec::Out;

 public:
  TW_DEVICE PackedOutputs(typename Spec::Accumulators& acc, int consumer)
      : acc_(acc), column_(Spec::first_column(consumer)) {}

  // See IsOutputs.
  static constexpr int kRows = 2 * Accumulator::kRuns;
  static constexpr int kRuns = 1;
  static constexpr int kRun = Spec::kThreadColumns;
  static constexpr int kStrips = 1;
  static constexpr int kStrip = Spec::kLayout.wave_columns();

  TW_DEVICE int row(int i) const { return Accumulator::column(i / 2) + i % 2; }
  TW_DEVICE int column(int /*run*/) const { return column_; }
  static TW_DEVICE float row_max(float value) { return wave_max<Accumulator::kRowLanes>(value); }
  TW_DEVICE float& at(int projection, int i, int /*run*/, int j) {
    return acc_[projection * Spec::kWgmmaTiles + j / 2].pair(j % 2, i / 2)[i % 2];
  }

  // See SharesRows. Each lane looks up every 32nd row, and hands the result to the lanes that have that row.
  template <class LookUp>
  TW_DEVICE auto look_up_rows(const LookUp& look_up) const {
    constexpr int kRowsPerPass = kWaveSize / Accumulator::kRowLanes;
    uint32 held[ceil_div(kRows, kRowsPerPass)];
    TW_UNROLL
    for (int pass = 0; pass * kRowsPerPass < kRows; ++pass) held[pass] = look_up(pass * kWaveSize + lane_index());
    return [held, this](int i) { return shuffle(held[i / kRowsPerPass], row(i % kRowsPerPass)); };
  }

  // `tile` is the block's own.
  TW_DEVICE void store(const Tile& tile, const HopperPackedArgs& args) {
    const int length = args.gemm.n - tile.first_column - column_;
    if (args.whole_runs) {
      for_each_run(tile, args.gemm, [&](char* to, const Run& run) { store_aligned(to, run); });
    } else {
      for_each_run(tile, args.gemm, [&](char* to, const Run& run) { store_packed_in_row<Out>(to, 0, length, run); });
    }
  }

  // No store is asynchronous.
  static TW_DEVICE void finish() {}

 private:
  using Run = Words<kRun * kSizeOf<Out>>;

  TW_DEVICE Run rounded(int i) {
    Run run{};
    TW_UNROLL
    for (int j = 0; j < kRun; j += 2) {
      if constexpr (kSame<Out, fp32>) {
        run.word[j] = bits_of(at(0, i, 0, j));
        run.word[j + 1] = bits_of(at(0, i, 0, j + 1));
      } else {
        const int byte = j * kSizeOf<Out>;
        run.word[byte / 4] |= rounded_pair<Out>(at(0, i, 0, j), at(0, i, 0, j + 1)) << (byte % 4 * 8);
      }
    }
    return run;
  }

  // Calls `store(place, run)` for each run that starts inside the matrix. The whole wave takes part. Each place follows
  // from the one before, which keeps the compiler from putting its arithmetic, and so each store, behind a branch.
  template <class Store>
  TW_DEVICE void for_each_run(const Tile& tile, const Args& args, const Store& store) {
    const int first = tile.first_column + column_;
    const int rows = first < args.n ? tile.rows : 0;
    const auto sorted_row = look_up_rows([&](int row) { return tile.output_row(min(row, tile.rows - 1)); });
    char* to = args.out.row(tile.expert, 0) + int64{first} * kSizeOf<Out>;
    int previous = 0;
    TW_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const int index = Spec::kGrouping == kSortedGroups ? static_cast<int>(sorted_row(i)) : tile.first_row + row(i);
      to += (index - previous) * args.out.row_stride;
      previous = index;
      const Run run = rounded(i);
      if (row(i) < rows) store(to, run);
    }
  }

  typename Spec::Accumulators& acc_;
  int column_;
};

}  // namespace tw::gemm
