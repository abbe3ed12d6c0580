#pragma once

#include "templates/gemm/epilogue.h"
#include "templates/gemm/matrix/store.h"
#include "templates/gemm/matrix_packed/block_sums.h"

namespace tw::gemm {

// out = a * transpose(b) for 4-bit b, on mma.sync or MFMA, with a multistage pipeline. The weights stay packed until
// they are in a wave's registers, where they are dequantised once for all of its rows.
template <class Given>
class MatrixPackedKernel {
  using Spec = MatrixPackedSpec<Given>;

 public:
  using Args = gemm::Args;
  static constexpr int kResidentBlocks = Spec::kResidentBlocks;

  static TW_DEVICE void run(const Args& args) {
    check_row_counts<Spec::kGrouping>(args, kBlockThreads);
    const typename Spec::Tile tile(args, work_of_block(args));
    if (tile.empty()) return;
    const Epilogue<Spec, typename Spec::Tile> epilogue(args, tile);
    Pipeline pipeline(args, tile);
    Wave wave;
    pipeline.prologue([&] { epilogue.template prepare<WholeBlock>(); });
    const int k_tiles = ceil_div(tile.end_k - tile.first_k, Spec::kTileK);
    if constexpr (PackedCopies<Spec>::kStaged) {
      main_loop_staged(k_tiles, pipeline, wave);
    } else {
      main_loop(k_tiles, pipeline, wave);
    }
    pipeline.finish();
    wave.finish();

    WholeBlock block;
    if constexpr (Spec::kWavesK > 1) {
      BlockSums<Spec> sums(wave, tile.rows);
      epilogue.run(sums, block, [&] { store_outputs<Spec>(sums, tile, args); });
    } else {
      epilogue.run(wave, block, [&] { store_outputs<Spec>(wave, tile, args); });
    }
  }

 private:
  using Pipeline = StageRing<PackedCopies<Spec>>;
  using Wave = PackedWaveTile<Spec>;
  using Weights = typename Wave::Weights;

  // A slice's weights are read while the one before it is multiplied, across the barrier too. Dequantising them then
  // hides the reads of its activations.
  static TW_DEVICE void main_loop(int k_tiles, Pipeline& pipeline, Wave& wave) {
    Weights next;
    Wave::load(next, pipeline.current(), 0);
    TW_ROLLED
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      TW_UNROLL
      for (int slice = 0; slice < Wave::kSlices; ++slice) {
        const Weights weights = next;
        const auto activations = Wave::load_activations(pipeline.current(), slice);
        if (slice == Wave::kSlices - 1) pipeline.advance();
        Wave::load(next, pipeline.current(), (slice + 1) % Wave::kSlices);
        wave.multiply(activations, weights);
      }
    }
  }

  // The next K tile waits in registers, which leaves none for operands to cross the barrier in.
  static TW_DEVICE void main_loop_staged(int k_tiles, Pipeline& pipeline, Wave& wave) {
    TW_ROLLED
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      Weights weights;
      TW_UNROLL
      for (int slice = 0; slice < Wave::kSlices; ++slice) {
        Wave::load(weights, pipeline.current(), slice);
        wave.multiply(Wave::load_activations(pipeline.current(), slice), weights);
      }
      pipeline.advance();
    }
  }
};

}  // namespace tw::gemm
