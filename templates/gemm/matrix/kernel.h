#pragma once

#include "templates/gemm/matrix/wave_tile.h"

namespace tw {

// out = a * transpose(b) on the matrix unit. A block's waves share the operands of its tile and part its outputs.
template <class Spec>
class GemmMatrix {
 public:
  using Args = GemmArgs;
  static constexpr int kResidentBlocks = Spec::kResidentBlocks;

  static TW_DEVICE void run(const Args& args) {
    check_row_counts<Spec::kGrouping>(args, kBlockThreads);
    const TileOf<Spec> tile(args, work_of_block(args));
    if (tile.empty()) return;
    Stages<Spec> stages(args, tile, [](int row) { return Wave::column_of(row); });
    Wave wave;
    const int steps = ceil_div(tile.end_k - tile.first_k, Spec::kTileK);
    stages.start();
    if constexpr (Spec::kAlternate) {
      multiply_in_turns<PingPong>(steps, stages, wave);
    } else if constexpr (!kSame<typename Spec::In, typename Spec::Shared> && Spec::kStages == 2) {
      multiply_while_widening(steps, stages, wave);
    } else {
      multiply_reading_ahead(steps, stages, wave);
    }
    stages.finish();
    wave.store(tile, args.n);
  }

 private:
  using Wave = WaveTile<Spec>;
  using Slice = typename Wave::Slice;

  // Widening takes many registers, so nothing follows the barrier: ptxas would move every multiplication behind it,
  // hold all of their operands, and spill.
  static TW_DEVICE void multiply_while_widening(int steps, Stages<Spec>& stages, Wave& wave) {
    TW_ROLLED
    for (int step = 0; step < steps; ++step) {
      TW_UNROLL
      for (int index = 0; index < Wave::kSlices; ++index) {
        const Slice slice = Wave::load(stages.current(), index);
        if (index == (Wave::kSlices - 1) / 2) stages.refill();
        wave.multiply(slice, index);
        wave.scale(slice, index);
      }
      stages.swap();
    }
  }

  // Each slice is read from shared memory while the one before it is multiplied, across the barrier too.
  static TW_DEVICE void multiply_reading_ahead(int steps, Stages<Spec>& stages, Wave& wave) {
    Slice slice = Wave::load(stages.current(), 0);
    TW_ROLLED
    for (int step = 0; step < steps; ++step) {
      TW_UNROLL
      for (int index = 0; index < Wave::kSlices; ++index) {
        if (index == Wave::kSlices - 1) stages.advance();
        const Slice next = Wave::load(stages.current(), (index + 1) % Wave::kSlices);
        wave.multiply(slice, index);
        wave.scale(slice, index);
        slice = next;
      }
    }
  }

  // For CDNA. Of eight waves, two share each matrix unit. The later four run one turn behind, so that one of the two
  // multiplies while the other moves data. There is one stage, and the next step waits in registers:
  //
  //   earlier   read 0   MFMA     read 1   MFMA     deposit  MFMA     fetch    MFMA     read 0
  //   later              read 0   MFMA     read 1   MFMA     deposit  MFMA     fetch    MFMA
  template <class PingPong>
  static TW_DEVICE void multiply_in_turns(int steps, Stages<Spec>& stages, Wave& wave) {
    static_assert(Spec::kStages == 1 && Wave::kSlices == 2);
    constexpr int kHalf = Wave::kDown / 2;
    const bool later = PingPong::is_second_half();
    if (later) PingPong::skip_phase();
    TW_ROLLED
    for (int step = 0; step < steps; ++step) {
      const Slice first = Wave::load(stages.current(), 0);
      PingPong::mma_phase([&] { wave.template multiply<0, kHalf>(first, 0); });
      const Slice second = Wave::load(stages.current(), 1);
      wave.template scale<0, kHalf>(first, 0);
      PingPong::mma_phase([&] { wave.template multiply<0, kHalf>(second, 1); });
      stages.deposit(stages.current());
      wave.template scale<0, kHalf>(second, 1);
      PingPong::mma_phase([&] { wave.template multiply<kHalf>(first, 0); });
      stages.fetch(stages.current());
      wave.template scale<kHalf>(first, 0);
      PingPong::mma_phase([&] { wave.template multiply<kHalf>(second, 1); });
      wave.template scale<kHalf>(second, 1);
    }
    if (!later) PingPong::skip_phase();
  }
};

}  // namespace tw
