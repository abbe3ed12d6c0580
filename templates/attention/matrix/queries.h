#pragma once

#include "templates/arch/mma.h"
#include "templates/attention/matrix/wave_grid.h"

namespace tw::attention {

// A wave's share of Q, as left operands. Each lane reads its own bytes from global memory. What its registers
// have no room for it keeps in shared memory of its own, so no barrier is needed.
template <class Spec>
class Queries {
  using Grid = WaveGrid<Spec>;
  using T = typename Spec::In;

 public:
  // Padding rows repeat the last real one.
  template <class Tile>
  TW_DEVICE Queries(const Tile& tile, bool negate) {
    TW_UNROLL
    for (int m = 0; m < Grid::kRowFragments; ++m) {
      const char* rows[Mma::kRows];
      TW_UNROLL
      for (int i = 0; i < Mma::kRows; ++i) {
        rows[i] = tile.q_row(min(Grid::first_row(m) + Mma::row(i), tile.rows() - 1));
      }
      TW_UNROLL
      for (int depth = 0; depth < kDepthsEach; ++depth) load(rows, m, depth, negate ? 0x80008000U : 0);
    }
  }

  // S += Q K^T, over this wave's rows, keys and depths.
  template <IsSharedTile KeyTile>
  TW_DEVICE void multiply(typename Grid::Scores& scores, const KeyTile& tile) const {
    const typename Grid::template Parts<KeyTile, Mma::kDepthBytes> parts{tile};
    TW_UNROLL
    for (int depth = 0; depth < kDepthsEach; ++depth) {
      if (!Grid::template has_part<kDepths>(depth)) continue;
      Mma::Operand left[Grid::kRowFragments][kOperandsPerLoad];
      TW_UNROLL
      for (int i = 0; i < Grid::kRowFragments * kOperandsPerLoad; ++i)
        left[i / kOperandsPerLoad][i % kOperandsPerLoad] = get(depth, i);
      TW_UNROLL
      for (int index = 0; index < Grid::kKeyFragments; ++index) {
        const Mma::Operand keys = Mma::load_right(parts, Grid::first_key(index), depth);
        TW_UNROLL
        for (int odd = 0; odd < kOperandsPerLoad; ++odd) {
          const Mma::Operand right = Grid::upcast(keys, odd);
          TW_UNROLL
          for (int m = 0; m < Grid::kRowFragments; ++m) Mma::multiply<T>(scores[m][index], left[m][odd], right);
        }
      }
    }
  }

 private:
  static constexpr int kOperandsPerLoad = Grid::kOperandsPerLoad;
  static constexpr int kDepths = Spec::kLayout.depths();
  static constexpr int kDepthsEach = Spec::kLayout.depths_each();
  static constexpr int kHeld = Spec::kHeldDepths;
  static constexpr int kPerDepth = Grid::kRowFragments * kOperandsPerLoad;

  static TW_DEVICE LaneChunk shared_q(int depth, int index) {
    constexpr int kStart = Spec::kLayout.shared_q_start();
    constexpr int kBytes = Spec::kLayout.shared_q_bytes_each();
    return {shared_memory() + kStart + wave_index() * kBytes, (depth - kHeld) * kPerDepth + index};
  }

  TW_DEVICE Mma::Operand get(int depth, int index) const {
    return depth < kHeld ? held_[depth][index] : shared_q(depth, index).load();
  }

  TW_DEVICE void load(const char* const (&rows)[Mma::kRows], int m, int depth, uint32 signs) {
    constexpr int kRowBytes = Spec::kHeadDim * kSizeOf<T>;
    constexpr int kRunWords = Mma::kDepthRunBytes / 4;
    constexpr int kBytes = Mma::kDepthRunBytes * kOperandsPerLoad;
    const bool whole = (depth + 1) * Spec::kWavesV * Mma::kDepthBytes * kOperandsPerLoad <= kRowBytes;
    Mma::Operand operands[kOperandsPerLoad];
    TW_UNROLL
    for (int run = 0; run < Mma::Operand::kCount / kRunWords; ++run) {
      const int first = Grid::part(depth) * Mma::kDepthBytes + run / Mma::kRows * kChunkBytes + Mma::depth_byte();
      const Words<kBytes> words = load_bytes<kBytes, max(Spec::kAlign, kSizeOf<T>)>(
          rows[run % Mma::kRows] + first * kOperandsPerLoad, whole ? kBytes : kRowBytes - first * kOperandsPerLoad);
      TW_UNROLL
      for (int i = 0; i < kRunWords; ++i) {
        if constexpr (Grid::kKeepsFp8) {
          operands[0].word[run * kRunWords + i] = low_halves(words.word[2 * i], words.word[2 * i + 1]) ^ signs;
          operands[1].word[run * kRunWords + i] = high_halves(words.word[2 * i], words.word[2 * i + 1]) ^ signs;
        } else {
          operands[0].word[run * kRunWords + i] = words.word[i] ^ signs;
        }
      }
    }
    TW_UNROLL
    for (int odd = 0; odd < kOperandsPerLoad; ++odd) {
      if (depth < kHeld) {
        held_[depth][m * kOperandsPerLoad + odd] = operands[odd];
      } else {
        shared_q(depth, m * kOperandsPerLoad + odd).store(operands[odd]);
      }
    }
  }

  Mma::Operand held_[max(kHeld, 1)][kPerDepth];
};

}  // namespace tw::attention
