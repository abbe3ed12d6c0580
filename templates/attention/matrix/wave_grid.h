#pragma once

#include "templates/arch/mma.h"
#include "templates/attention/matrix/layout.h"
#include "templates/common/wave.h"

namespace tw {

template <class Spec>
constexpr MatrixAttentionLayout layout_of() {
  return {Spec::kHeadDim,   Spec::kVDim,      Spec::kVInK,         Spec::kTileRows,  Spec::kTileKeys,
          Spec::kStages,    Spec::kWavesRows, Spec::kWavesKeys,    Spec::kWavesV,    kWaveSize,
          Mma::kDepthBytes, Mma::kStripBytes, Spec::kElementBytes, Spec::kHeldDepths};
}

// Bytes `First` and `Second` of `codes` as a pair of the queries' type, which holds every FP8 value exactly.
template <class Spec, uint32 First, uint32 Second, class Unit = Mma>
TW_DEVICE uint32 widen_fp8_pair(uint32 codes) {
  uint32 pair;
  if constexpr (Spec::kWidenByInstruction) {
    pair = Unit::upcast_pair(permute_bytes < Second << 4 | First > (codes, 0));
  } else {
    // Bytes 1 and 3 stay where they are.
    pair = fp8_pair_to_fp16<typename Spec::Kv>(permute_bytes < Second << 12 | 0x200 | First << 4 > (codes, 0));
  }
  if constexpr (kSame<typename Spec::In, fp16>) return pair;
  return high_halves(bits_of(fp16_to_float(static_cast<uint16>(pair))),
                     bits_of(fp16_to_float(static_cast<uint16>(pair >> 16))));
}

// The waves of a block of the matrix tier form a grid:
//
//   kWavesRows  part the rows: prefill has many
//   kWavesKeys  part each tile's keys, and add up their results at the end: decode has few rows
//   kWavesV     part the columns of K and of V, and add up their scores at each step: MLA's sums don't fit one wave
template <class Spec>
struct WaveGrid {
  static_assert(layout_of<Spec>().shared_bytes() == Spec::kSharedBytes, "the host has another Mma in mind");

  // A wave's share, in fragments.
  static constexpr int kDown = layout_of<Spec>().rows_each() / kFragment;
  static constexpr int kKeys = layout_of<Spec>().keys_each() / kFragment;
  static constexpr int kAcross = layout_of<Spec>().columns_each() / kFragment;
  using Scores = Mma::Accumulator[kDown][kKeys];

  // A load of FP8 makes two operands: one of its even elements, and one of its odd ones.
  static constexpr bool kNarrow = Spec::kElementBytes == 1;
  static constexpr int kWidened = kNarrow ? 2 : 1;
  template <int Bytes>
  static TW_DEVICE Words<Bytes> widen(Words<Bytes> loaded, int odd) {
    if constexpr (kNarrow) {
      TW_UNROLL
      for (uint32& word : loaded.word) {
        word = odd != 0 ? widen_fp8_pair<Spec, 1, 3>(word) : widen_fp8_pair<Spec, 0, 2>(word);
      }
    }
    return loaded;
  }

  static constexpr int kWavesPerKeyWave = Spec::kWavesRows * Spec::kWavesV;
  static TW_DEVICE int key_wave() { return Spec::kWavesKeys == 1 ? 0 : wave_index() / kWavesPerKeyWave; }
  static TW_DEVICE int v_wave() { return wave_index() % Spec::kWavesV; }
  static TW_DEVICE int first_row(int down) {
    return (wave_index() / Spec::kWavesV % Spec::kWavesRows * kDown + down) * kFragment;
  }
  static TW_DEVICE int first_key(int index) { return (key_wave() * kKeys + index) * kFragment; }

  // The V waves take the `Count` parts of a row in turn. These are about this wave's `index`th.
  static TW_DEVICE int part(int index) { return index * Spec::kWavesV + v_wave(); }
  template <int Count>
  static TW_DEVICE bool has_part(int index) {
    return (index + 1) * Spec::kWavesV <= Count || part(index) < Count;
  }

  // A tile as this wave sees it, so that the corners of its parts are constants.
  template <IsSharedTile Tile, int PartBytes>
  struct Parts {
    using Element = typename Tile::Element;
    Tile tile;

    TW_DEVICE char* at(int first_row, int index, int row, int byte) const {
      return tile.at(first_row, index * Spec::kWavesV * PartBytes, row, v_wave() * PartBytes + byte);
    }
  };
};

// Chunk `index` of this lane, in shared memory that a wave's lanes take in turn, which keeps clear of bank conflicts.
TW_DEVICE char* lane_chunk(char* wave_memory, int index) {
  return wave_memory + lane_index() * kChunkBytes + index * kWaveSize * kChunkBytes;
}

}  // namespace tw
