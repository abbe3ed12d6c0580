#pragma once

#include "templates/gemm/hopper/outputs.h"
#include "templates/gemm/hopper/persistent_kernel.h"
#include "templates/gemm/hopper/spec.h"
#include "templates/gemm/hopper/tile_loader.h"

// out = a * transpose(b) on wgmma, with both operands in shared memory.
namespace tw::gemm {

// Adds a work tile's K tiles to one consumer's accumulators.
template <class Spec>
class MainLoop {
  using Shared = SharedStorage<Spec>;
  using Pipeline = typename Shared::Pipeline;
  using Accumulator = typename Spec::Accumulator;
  using Accumulators = typename Spec::Accumulators;
  static constexpr int kAccumulators = Spec::kProjections * Spec::kWgmmaTiles;

 public:
  static TW_DEVICE void accumulate(Accumulators& acc, Pipeline& pipeline, int k_tiles, int consumer) {
    if constexpr (Spec::kPromotions > 0) {
      run_promoting(acc, pipeline, k_tiles, consumer);
    } else {
      run(acc, pipeline, k_tiles, consumer);
    }
  }

 private:
  // 16-bit operands. A K tile's wgmmas start before those of the one before have finished.
  static TW_DEVICE void run(Accumulators& acc, Pipeline& pipeline, int k_tiles, int consumer) {
    pin_accumulators(acc);
    Pipeline previous = pipeline;
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      pipeline.consumer_wait();
      wgmma_fence();
      TW_UNROLL
      for (int index = 0; index < kAccumulators; ++index) {
        const int row = Spec::wgmma_row(consumer, index % Spec::kWgmmaTiles);
        start_mma<kPanelRowBytes>(acc[index], pipeline.stage(), index / Spec::kWgmmaTiles, row, 0, true);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (k_tile > 0) previous.consumer_release();
      previous = pipeline;
      pipeline.advance();
    }
    wgmma_wait<0>();
    previous.consumer_release();
    pin_accumulators(acc);
  }

  // FP8, with two levels of accumulation. The wgmmas of each block of K start from zero, since FP8 instructions keep
  // few bits, and it may have scales of its own. One consumer promotes its result while the other multiplies.
  static TW_DEVICE void run_promoting(Accumulators& acc, Pipeline& pipeline, int k_tiles, int consumer) {
    constexpr int kBlockBytes = kPanelRowBytes / Spec::kPromotions;
    constexpr int kParts = Spec::kPromotions * kAccumulators;
    Accumulator unscaled;
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile, pipeline.advance()) {
      pipeline.consumer_wait();
      TW_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const int block = part / kAccumulators;
        const int projection = part % kAccumulators / Spec::kWgmmaTiles;
        const int row = Spec::wgmma_row(consumer, part % Spec::kWgmmaTiles);
        pin_registers(unscaled.values);
        wgmma_fence();
        start_mma<kBlockBytes>(unscaled, pipeline.stage(), projection, row, block * kBlockBytes, false);
        wgmma_commit();
        const Choose<Spec::kScaled, Scales, NoScales> scales(pipeline.stage(), block, projection, row);
        wgmma_wait<0>();
        pin_registers(unscaled.values);
        if (part == kParts - 1) pipeline.consumer_release();
        scales.promote(acc[part % kAccumulators], unscaled);
      }
    }
  }

  // Over `Bytes` of K, from `first_byte` on.
  template <int Bytes>
  static TW_DEVICE void start_mma(Accumulator& acc, int stage, int projection, int row, int first_byte,
                                  bool accumulate) {
    if constexpr (Spec::kSwapAB) {
      start_wgmma<Bytes>(acc, k_major(Shared::b(stage, projection).from_row(row)), k_major(Shared::a(stage)),
                         first_byte, accumulate);
    } else {
      start_wgmma<Bytes>(acc, k_major(Shared::a(stage).from_row(row)), k_major(Shared::b(stage, projection)),
                         first_byte, accumulate);
    }
  }

  // The scales of the rows and columns that this thread has of one accumulator.
  class Scales {
   public:
    TW_DEVICE Scales(int stage, int block, int projection, int row) {
      const float* a = Shared::a_scales(stage, block);
      const float* b = Shared::b_scales(stage, block, projection);
      // A wave's 16 rows of b share one scale.
      TW_UNROLL
      for (int i = 0; i < Accumulator::kRows; ++i) {
        rows_[i] = Spec::kSwapAB ? b[(row + Accumulator::row(0)) / Spec::kScaleColumns] : a[row + Accumulator::row(i)];
      }
      TW_UNROLL
      for (int j = 0; j < kColumns; ++j) columns_[j] = Spec::kSwapAB ? a[Accumulator::column(j / 2) + j % 2] : b[j];
    }

    TW_DEVICE void promote(Accumulator& acc, const Accumulator& unscaled) const {
      TW_UNROLL
      for (int i = 0; i < Accumulator::kRows; ++i) {
        TW_UNROLL
        for (int j = 0; j < 2 * Accumulator::kRuns; ++j) {
          const float scale = rows_[i] * columns_[Spec::kSwapAB ? j : j / 2 * Accumulator::kRun / Spec::kScaleColumns];
          acc.pair(i, j / 2)[j % 2] += scale * unscaled.pair(i, j / 2)[j % 2];
        }
      }
    }

   private:
    static constexpr int kColumns = Spec::kSwapAB ? 2 * Accumulator::kRuns : Spec::kLayout.b_scales();
    float rows_[Accumulator::kRows];
    float columns_[kColumns];
  };

  struct NoScales {
    TW_DEVICE NoScales(int /*stage*/, int /*block*/, int /*projection*/, int /*row*/) {}

    static TW_DEVICE void promote(Accumulator& acc, const Accumulator& unscaled) {
      TW_UNROLL
      for (int i = 0; i < Accumulator::kRows * Accumulator::kRuns * 2; ++i) acc.values[i] += unscaled.values[i];
    }
  };
};

template <class Given, class Spec = HopperSpec<Given>>
using HopperKernel = PersistentKernel<Spec, TileLoader<Spec>, MainLoop<Spec>, ConsumerOutputs<Spec>>;

}  // namespace tw::gemm
