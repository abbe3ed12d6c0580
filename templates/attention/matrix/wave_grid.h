#pragma once

#include "templates/arch/mma.h"
#include "templates/attention/matrix/layout.h"
#include "templates/common/numeric.h"
#include "templates/common/wave.h"

namespace tw::attention {

// Bytes `First` and `Second` of `fp8` as a pair of the queries' type, which holds every FP8 value exactly.
template <class Spec, uint32 First, uint32 Second, class Unit = Mma>
TW_DEVICE uint32 upcast_fp8_pair(uint32 fp8) {
  uint32 pair;
  if constexpr (Spec::kHasFp8Upcast) {
    pair = Unit::upcast_pair(permute_bytes < Second << 4 | First > (fp8, 0));
  } else {
    // Bytes 1 and 3 stay where they are.
    pair = fp8_pair_to_fp16<typename Spec::Kv>(permute_bytes < Second << 12 | 0x200 | First << 4 > (fp8, 0));
  }
  if constexpr (kSame<typename Spec::In, fp16>) return pair;
  return high_halves(bits_of(fp16_to_float(static_cast<uint16>(pair))),
                     bits_of(fp16_to_float(static_cast<uint16>(pair >> 16))));
}

// A wave's place in the grid that MatrixSpec describes.
template <class Spec>
struct WaveGrid {
  // A wave's share, in fragments.
  static constexpr int kRowFragments = Spec::kLayout.rows_each() / kFragment;
  static constexpr int kKeyFragments = Spec::kLayout.keys_each() / kFragment;
  static constexpr int kColumnFragments = Spec::kLayout.columns_each() / kFragment;
  static constexpr int kLaneRows = kRowFragments * Mma::kRows;
  using Scores = Mma::Accumulator[kRowFragments][kKeyFragments];

  // A load of FP8 makes two operands: one of its even elements, and one of its odd ones.
  static constexpr bool kKeepsFp8 = Spec::kElementBytes == 1;
  static constexpr int kOperandsPerLoad = kKeepsFp8 ? 2 : 1;
  template <int Bytes>
  static TW_DEVICE Words<Bytes> upcast(Words<Bytes> loaded, int odd) {
    if constexpr (kKeepsFp8) {
      TW_UNROLL
      for (uint32& word : loaded.word) {
        word = odd != 0 ? upcast_fp8_pair<Spec, 1, 3>(word) : upcast_fp8_pair<Spec, 0, 2>(word);
      }
    }
    return loaded;
  }

  static constexpr int kWavesPerKeyWave = Spec::kWavesRows * Spec::kWavesV;
  static TW_DEVICE int key_wave() { return Spec::kWavesKeys == 1 ? 0 : wave_index() / kWavesPerKeyWave; }
  static TW_DEVICE int v_wave() { return wave_index() % Spec::kWavesV; }
  static TW_DEVICE int first_row(int m) {
    return (wave_index() / Spec::kWavesV % Spec::kWavesRows * kRowFragments + m) * kFragment;
  }
  static TW_DEVICE int first_key(int index) { return (key_wave() * kKeyFragments + index) * kFragment; }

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

// Chunk `index` of this lane, in shared memory where a wave's lanes interleave, which keeps clear of bank conflicts.
struct LaneChunk {
  TW_DEVICE LaneChunk(char* wave_memory, int index)
      : data(wave_memory + lane_index() * kChunkBytes + index * kWaveSize * kChunkBytes) {}
  TW_DEVICE Words<kChunkBytes> load() const { return load_aligned<kChunkBytes>(data); }
  TW_DEVICE void store(const Words<kChunkBytes>& words) const { store_aligned<kChunkBytes>(data, words); }

  char* data;
};

}  // namespace tw::attention
