#pragma once

#include "templates/gemm/hopper/persistent_kernel.h"
#include "templates/gemm/hopper_packed/outputs.h"
#include "templates/gemm/hopper_packed/spec.h"
#include "templates/gemm/hopper_packed/tile_loader.h"
#include "templates/gemm/hopper_packed/weights.h"

// transpose(out) = b * transpose(a) on wgmma, for 4-bit weights. Only wgmma's A operand can come from registers, so
// that is b, which each thread dequantises for itself. a stays in shared memory, and a small M wastes little.
namespace tw::gemm {

// Adds a work tile's K tiles to one consumer's accumulators. Unless they are promoted, each slice of K is dequantised
// while the wgmmas of the one before are running. Those own their A registers until the wait, so there are two sets.
template <class Spec>
class PackedMainLoop {
  using Shared = PackedStorage<Spec>;
  using Pipeline = typename Shared::Pipeline;
  using Accumulators = typename Spec::Accumulators;
  using Weights = ThreadWeights<Spec>;
  using Operands = typename Weights::Operands;
  using Slice = typename Weights::Slice;
  static constexpr int kAccumulators = Spec::kLayout.accumulators();

 public:
  static TW_DEVICE void accumulate(Accumulators& acc, Pipeline& pipeline, int k_tiles, int consumer) {
    if constexpr (Spec::kPromotes) {
      run_promoting(acc, pipeline, k_tiles, consumer);
    } else {
      run(acc, pipeline, k_tiles, consumer);
    }
  }

 private:
  static TW_DEVICE void run(Accumulators& acc, Pipeline& pipeline, int k_tiles, int consumer) {
    pin_accumulators(acc);
    for_each_slice(pipeline, k_tiles, consumer, [&](Operands& operands, const Slice&, int slice) {
      start_mma(acc, operands, pipeline.stage(), slice, true);
      wgmma_wait<1>();
    });
    pin_accumulators(acc);
    if constexpr (Weights::kShortfall != 1) {
      constexpr int kEach = Spec::kTileM / 2;
      TW_UNROLL
      for (int i = 0; i < kAccumulators * kEach; ++i) acc[i / kEach].values[i % kEach] *= Weights::kShortfall;
    }
  }

  // A slice is a group. Its wgmmas start from zero, and their result is scaled into `acc` before the next ones start.
  // ptxas gives both sets the same A registers here, so only other waves' wgmmas overlap a wave's dequantising.
  static TW_DEVICE void run_promoting(Accumulators& acc, Pipeline& pipeline, int k_tiles, int consumer) {
    Accumulators unscaled;
    float scales[Spec::kProjections * Spec::kThreadColumns] = {};
    for_each_slice(pipeline, k_tiles, consumer, [&](Operands& operands, const Slice& packed, int slice) {
      pin(operands);
      wgmma_wait<0>();
      promote(acc, unscaled, scales);
      start_mma(unscaled, operands, pipeline.stage(), slice, false);
      TW_UNROLL
      for (int i = 0; i < Spec::kProjections * Spec::kThreadColumns; ++i) {
        scales[i] = packed.groups[i / Spec::kThreadColumns][0].scale(i % Spec::kThreadColumns);
      }
    });
    promote(acc, unscaled, scales);
  }

  // `multiply(operands, packed, slice)` starts a slice's wgmmas, and waits for those of the slice before.
  template <class Multiply>
  static TW_DEVICE void for_each_slice(Pipeline& pipeline, int k_tiles, int consumer, const Multiply& multiply) {
    const Weights weights(consumer);
    Operands operands[2];
    Pipeline previous = pipeline;
    TW_ROLLED
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile, previous = pipeline, pipeline.advance()) {
      pipeline.consumer_wait();
      Slice next;
      weights.read(next, pipeline.stage(), 0);
      TW_UNROLL
      for (int slice = 0; slice < Weights::kSlices; ++slice) {
        const Slice packed = next;
        if (slice + 1 < Weights::kSlices) weights.read(next, pipeline.stage(), slice + 1);
        Weights::dequantize(operands[slice % 2], packed, slice);
        multiply(operands[slice % 2], packed, slice);
        if (slice == 0) previous.consumer_release_if(k_tile > 0);
      }
    }
    wgmma_wait<0>();
    previous.consumer_release();
  }

  static TW_DEVICE void start_mma(Accumulators& acc, Operands& operands, int stage, int slice, bool accumulate) {
    const auto a = k_major(Shared::a(stage));
    pin(operands);
    wgmma_fence();
    TW_UNROLL
    for (int depth = 0; depth < Weights::kDepths; ++depth) {
      const uint64 descriptor = a.at(0, (slice * Weights::kDepths + depth) * kWgmmaDepthBytes);
      TW_UNROLL
      for (int i = 0; i < kAccumulators; ++i) {
        wgmma_from_registers<typename Spec::In, false>(acc[i].values, operands[depth][i], descriptor,
                                                       accumulate || depth > 0);
      }
    }
    wgmma_commit();
  }

  // `scales` has one for each row of each accumulator.
  static TW_DEVICE void promote(Accumulators& acc, Accumulators& unscaled, const float* scales) {
    pin_accumulators(unscaled);
    TW_UNROLL
    for (int row = 0; row < 2 * kAccumulators; ++row) {
      TW_UNROLL
      for (int j = 0; j < 2 * Spec::Accumulator::kRuns; ++j) {
        acc[row / 2].pair(row % 2, j / 2)[j % 2] += scales[row] * unscaled[row / 2].pair(row % 2, j / 2)[j % 2];
      }
    }
    pin_accumulators(acc);
  }

  static TW_DEVICE void pin(Operands& operands) {
    TW_UNROLL
    for (int i = 0; i < Weights::kDepths * kAccumulators; ++i) {
      pin_registers(operands[i / kAccumulators][i % kAccumulators]);
    }
  }
};

template <class Given, class Spec = HopperPackedSpec<Given>>
using HopperPackedKernel = PersistentKernel<Spec, PackedTileLoader<Spec>, PackedMainLoop<Spec>, PackedOutputs<Spec>>;

}  // namespace tw::gemm
