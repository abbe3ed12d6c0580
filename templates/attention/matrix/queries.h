#pragma once

#include "templates/attention/matrix/wave_grid.h"

namespace tw {

// A wave's share of the queries, as left operands. Each lane reads its own bytes from global memory. What its registers
// have no room for it parks in shared memory of its own, so no barrier is needed.
template <class Spec>
class Queries {
  using Grid = WaveGrid<Spec>;
  using T = typename Spec::In;

 public:
  // Padding rows repeat the last real one.
  template <class Tile>
  TW_DEVICE Queries(const Tile& tile, bool negate) {
    TW_UNROLL
    for (int down = 0; down < Grid::kDown; ++down) {
      const char* rows[Mma::kRows];
      TW_UNROLL
      for (int i = 0; i < Mma::kRows; ++i) {
        rows[i] = tile.q_row(min(Grid::first_row(down) + Mma::row(i), tile.rows() - 1));
      }
      TW_UNROLL
      for (int depth = 0; depth < kDepthsEach; ++depth) load(rows, down, depth, negate ? 0x80008000U : 0);
    }
  }

  // Adds this wave's part of the products of its rows with its keys.
  template <class KeyTile>
  TW_DEVICE void multiply(typename Grid::Scores& scores, const KeyTile& tile) const {
    const typename Grid::template Parts<KeyTile, Mma::kDepthBytes> parts{tile};
    TW_UNROLL
    for (int depth = 0; depth < kDepthsEach; ++depth) {
      if (!Grid::template has_part<kDepths>(depth)) continue;
      Mma::Operand left[Grid::kDown][kWidened];
      TW_UNROLL
      for (int i = 0; i < Grid::kDown * kWidened; ++i) left[i / kWidened][i % kWidened] = get(depth, i);
      TW_UNROLL
      for (int index = 0; index < Grid::kKeys; ++index) {
        const Mma::Operand keys = Mma::load_right(parts, Grid::first_key(index), depth);
        TW_UNROLL
        for (int odd = 0; odd < kWidened; ++odd) {
          const Mma::Operand right = Grid::widen(keys, odd);
          TW_UNROLL
          for (int down = 0; down < Grid::kDown; ++down) Mma::multiply<T>(scores[down][index], left[down][odd], right);
        }
      }
    }
  }

 private:
  static constexpr int kWidened = Grid::kWidened;
  static constexpr int kDepths = layout_of<Spec>().depths();
  static constexpr int kDepthsEach = layout_of<Spec>().depths_each();
  static constexpr int kHeld = Spec::kHeldDepths;
  static constexpr int kPerDepth = Grid::kDown * kWidened;

  static TW_DEVICE char* parked(int depth, int index) {
    constexpr int kStart = layout_of<Spec>().parked_start();
    constexpr int kBytes = layout_of<Spec>().parked_bytes_each();
    return lane_chunk(shared_memory() + kStart + wave_index() * kBytes, (depth - kHeld) * kPerDepth + index);
  }

  TW_DEVICE Mma::Operand get(int depth, int index) const {
    return depth < kHeld ? held_[depth][index] : load_aligned<kChunkBytes>(parked(depth, index));
  }

  TW_DEVICE void load(const char* const (&rows)[Mma::kRows], int down, int depth, uint32 signs) {
    constexpr int kRowBytes = Spec::kHeadDim * kSizeOf<T>;
    constexpr int kRunWords = Mma::kDepthRunBytes / 4;
    constexpr int kBytes = Mma::kDepthRunBytes * kWidened;
    const bool whole = (depth + 1) * Spec::kWavesV * Mma::kDepthBytes * kWidened <= kRowBytes;
    Mma::Operand operands[kWidened];
    TW_UNROLL
    for (int run = 0; run < Mma::Operand::kCount / kRunWords; ++run) {
      const int first = Grid::part(depth) * Mma::kDepthBytes + run / Mma::kRows * kChunkBytes + Mma::depth_byte();
      const Words<kBytes> words = load_bytes<kBytes, max(Spec::kAlign, kSizeOf<T>)>(
          rows[run % Mma::kRows] + first * kWidened, whole ? kBytes : kRowBytes - first * kWidened);
      TW_UNROLL
      for (int i = 0; i < kRunWords; ++i) {
        if constexpr (Grid::kNarrow) {
          operands[0].word[run * kRunWords + i] = low_halves(words.word[2 * i], words.word[2 * i + 1]) ^ signs;
          operands[1].word[run * kRunWords + i] = high_halves(words.word[2 * i], words.word[2 * i + 1]) ^ signs;
        } else {
          operands[0].word[run * kRunWords + i] = words.word[i] ^ signs;
        }
      }
    }
    TW_UNROLL
    for (int odd = 0; odd < kWidened; ++odd) {
      if (depth < kHeld) {
        held_[depth][down * kWidened + odd] = operands[odd];
      } else {
        store_aligned<kChunkBytes>(parked(depth, down * kWidened + odd), operands[odd]);
      }
    }
  }

  Mma::Operand held_[max(kHeld, 1)][kPerDepth];
};

}  // namespace tw
