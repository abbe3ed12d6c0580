#pragma once

#include "templates/arch/cuda/wgmma_tiles.h"
#include "templates/gemm/hopper/epilogue.h"
#include "templates/gemm/hopper/producer.h"
#include "templates/pipeline/warp_specialization.h"

namespace tw {

// out = a * transpose(b) on wgmma. A block stays for many tiles, so that one warpgroup loads the next tile while the
// others, which part the left operand's rows, store the last.
template <class Spec>
class GemmHopper {
 public:
  using Args = HopperGemmArgs;
  static constexpr bool kCallsPdlWait = true;

  static TW_DEVICE void run(const Args& args) {
    GemmCopier<Spec>::prefetch(args);
    run_warp_specialized<Spec::kCopyRegisters>([] { Stages::init_barriers(); },
                                               [&](int wave) { GemmCopier<Spec>::run(args, wave); },
                                               [&](int group) { compute(args, group); });
  }

 private:
  using Stages = GemmStages<Spec>;
  using Tile = typename Stages::Tile;
  using Slots = typename Stages::Slots;
  using Sum = WgmmaAccumulator<Stages::kLayout.right_rows()>;
  static constexpr int kRuns = Stages::kLayout.runs_each();
  using Sums = Sum[kRuns];

  static TW_DEVICE int first_left_row(int group, int run) { return (group * kRuns + run) * kWarpgroupRows; }

  static TW_DEVICE void compute(const Args& args, int group) {
    Slots slots;
    Stages::for_each_tile(args, [&](const Tile& tile) {
      Sums sums;
      const int steps = ceil_div(tile.end_k - tile.first_k, Stages::kStep);
      if constexpr (Stages::kScaled) {
        add_scaled_steps(sums, slots, steps, group);
      } else {
        add_steps(sums, slots, steps, group);
      }
      if (Spec::kSplits && tile.is_split()) {
        store<fp32>(sums, tile, args.gemm.n, group);
      } else if (!store_boxes(sums, tile, args, group)) {
        store<typename Spec::Out>(sums, tile, args.gemm.n, group);
      }
    });
    if constexpr (Spec::kOutSlots > 0) BoxStore<Spec>::finish();
  }

  // Starts the product over `Bytes` of each row, from `first_byte` on.
  template <int Bytes>
  static TW_DEVICE void start_product(Sum& sum, int slot, int left_row, int first_byte, bool accumulate) {
    start_wgmma<Bytes>(sum, k_major(Stages::left(slot).from_row(left_row)), k_major(Stages::right(slot)), first_byte,
                       accumulate);
  }

  // A step's products start before those of the step before have finished.
  static TW_DEVICE void add_steps(Sums& sums, Slots& slots, int steps, int group) {
    pin(sums);
    Slots previous = slots;
    for (int step = 0; step < steps; ++step) {
      slots.consumer_wait();
      wgmma_fence();
      TW_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        start_product<kPanelRowBytes>(sums[run], slots.stage(), first_left_row(group, run), 0, true);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) previous.consumer_release();
      previous = slots;
      slots.advance();
    }
    wgmma_wait<0>();
    previous.consumer_release();
    pin(sums);
  }

  static TW_DEVICE void pin(Sums& sums) {
    TW_UNROLL
    for (Sum& sum : sums) pin_registers(sum.values);
  }

  // Each span's product starts from zero, since it has scales of its own and FP8 instructions keep few bits. One
  // warpgroup scales and adds while the other multiplies.
  static TW_DEVICE void add_scaled_steps(Sums& sums, Slots& slots, int steps, int group) {
    constexpr int kSpanBytes = kPanelRowBytes / Stages::kSpans;
    Sum product;
    for (int step = 0; step < steps; ++step, slots.advance()) {
      slots.consumer_wait();
      TW_UNROLL
      for (int part = 0; part < Stages::kSpans * kRuns; ++part) {
        const int span = part / kRuns;
        const int left_row = first_left_row(group, part % kRuns);
        pin_registers(product.values);
        wgmma_fence();
        start_product<kSpanBytes>(product, slots.stage(), left_row, span * kSpanBytes, false);
        wgmma_commit();
        const Scales scales(slots.stage(), span, left_row);
        wgmma_wait<0>();
        pin_registers(product.values);
        if (part == Stages::kSpans * kRuns - 1) slots.consumer_release();
        scales.add(sums[part % kRuns], product);
      }
    }
  }

  // The scales of this thread's share of a product.
  class Scales {
   public:
    TW_DEVICE Scales(int slot, int span, int left_row) {
      const float* a = Stages::a_scales(slot, span);
      const float* b = Stages::b_scales(slot, span);
      // A wave's 16 rows of b lie within one block.
      TW_UNROLL
      for (int i = 0; i < Sum::kRows; ++i) {
        left_[i] = Spec::kSwap ? b[(left_row + Sum::row(0)) / Stages::kScaleColumns] : a[left_row + Sum::row(i)];
      }
      TW_UNROLL
      for (int i = 0; i < kRight; ++i) right_[i] = Spec::kSwap ? a[Sum::column(i / 2) + i % 2] : b[i];
    }

    TW_DEVICE void add(Sum& sum, const Sum& product) const {
      TW_UNROLL
      for (int i = 0; i < Sum::kRows; ++i) {
        TW_UNROLL
        for (int j = 0; j < 2 * Sum::kRuns; ++j) {
          const float scale = left_[i] * right_[Spec::kSwap ? j : j / 2 * Sum::kRun / Stages::kScaleColumns];
          sum.pair(i, j / 2)[j % 2] += scale * product.pair(i, j / 2)[j % 2];
        }
      }
    }

   private:
    static constexpr int kRight = Spec::kSwap ? 2 * Sum::kRuns : Stages::kLayout.b_scales();
    float left_[Sum::kRows];
    float right_[kRight];
  };

  // A map ends where the matrix does, but not where a masked expert's rows do.
  static TW_DEVICE bool store_boxes(const Sums& sums, const Tile& tile, const Args& args, int group) {
    if constexpr (Spec::kOutSlots == 0) {
      return false;
    } else {
      const int first_row = Stages::first_row() + first_left_row(group, 0) + wave_index() % kWarpgroupWaves * kWaveRows;
      const int end_row = first_row + (kRuns - 1) * kWarpgroupRows + kWaveRows;
      if (!args.stores_boxes || (Spec::kGrouping != kOneGroup && end_row > tile.rows)) return false;
      TW_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        BoxStore<Spec>::start(sums[run], run, args.out, tile.first_column + Stages::first_column(),
                              tile.first_row + first_row + run * kWarpgroupRows, tile.expert);
      }
      return true;
    }
  }

  template <class Out>
  static TW_DEVICE void store(const Sums& sums, const Tile& tile, int columns, int group) {
    const int first_column = tile.first_column + Stages::first_column();
    TW_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const int left_row = first_left_row(group, run);
      if constexpr (Spec::kSwap) {
        store_swapped<Out>(sums[run], tile, first_column + left_row, columns);
      } else {
        TW_UNROLL
        for (int i = 0; i < Sum::kRows; ++i) {
          char* row = tile.out_row(Stages::first_row() + left_row + Sum::row(i));
          sums[run].template store_row<Out>(i, row + int64{first_column} * kSizeOf<Out>,
                                            row == nullptr ? 0 : columns - first_column);
        }
      }
    }
  }

  template <class Out>
  static TW_DEVICE void store_swapped(const Sum& sum, const Tile& tile, int first_column, int columns) {
    TW_UNROLL
    for (int j = 0; j < 2 * Sum::kRuns; ++j) {
      char* row = tile.out_row(Stages::first_row() + Sum::column(j / 2) + j % 2);
      if (row == nullptr) continue;
      TW_UNROLL
      for (int i = 0; i < Sum::kRows; ++i) {
        store_in_row<Out, 1>(row, first_column + Sum::row(i), columns, sum.pair(i, j / 2) + j % 2);
      }
    }
  }
};

}  // namespace tw
