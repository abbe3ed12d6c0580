#pragma once

#include "templates/common/memory.h"
#include "templates/common/tile_layout.h"
#include "templates/formats/dequantizer.h"
#include "templates/gemm/portable/args.h"

// How a lane of the portable tier reads its Spec::kColumns rows of weights, from `column` of the tile on. `read` gives
// a run of their elements, less any zero point, and `scale` what a row of a's dot product with one of those is worth.
// The runs of a span come in order.
namespace tw::gemm {

template <class Spec>
using WeightRuns = float[Spec::kColumns][kPortableRun];

template <class Spec, class Tile>
class WeightReader {
 public:
  TW_DEVICE WeightReader(const Args& args, const Tile& tile, int projection, int column)
      : args_(args), tile_(tile), projection_(projection), column_(column) {}

  TW_DEVICE void read(WeightRuns<Spec>& runs, int first) const {
    TW_UNROLL
    for (int i = 0; i < Spec::kColumns; ++i) {
      load_from_row<typename Spec::In, Spec::kAlign>(runs[i], tile_.b_row(projection_, column_ + i), first, args_.k);
    }
  }

  // A run of K, and a lane's columns, lie within one scale block.
  TW_DEVICE float scale(int row, int /*i*/, int first) const {
    if constexpr (Spec::kScaled) {
      const int block = first / Spec::kScaleBlock;
      return tile_.a_scales(row)[block * args_.a_scales.block_stride] *
             tile_.b_scales(projection_, column_, Spec::kScaleBlock)[block];
    } else {
      return 1;
    }
  }

 private:
  const Args& args_;
  const Tile& tile_;
  int projection_, column_;
};

template <class Spec, class Tile>
  requires(Spec::kWeights.is_packed())
class WeightReader<Spec, Tile> {
 public:
  TW_DEVICE WeightReader(const Args& args, const Tile& tile, int projection, int column)
      : layout_{Spec::kWeights, args.k}, panel_(tile.b_panel(projection, column)), row_(column % kPanelRows) {}

  TW_DEVICE void read(WeightRuns<Spec>& runs, int first) {
    if (panel_ != nullptr && first % kPackedStep == 0) load_step(first / kPackedStep);
    if (panel_ != nullptr && first % kGroup == 0) load_group(first / kGroup);
    TW_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      TW_UNROLL
      for (int j = 0; j < kPortableRun; ++j) {
        // The shift makes the run's pair the first of each word.
        const uint32 word = words_[j / 2].word[i] >> PackedLayout::shift_of(first);
        runs[i][j] = groups_[i / kGroupRows].element(word, i % kGroupRows, 0, j % 2);
      }
    }
  }

  TW_DEVICE float scale(int /*row*/, int i, int /*first*/) const {
    return groups_[i / kGroupRows].scale(i % kGroupRows);
  }

 private:
  static constexpr int kColumns = Spec::kColumns;
  static constexpr int kGroup = Spec::kWeights.group;
  static constexpr int kWordsBytes = kColumns * kSizeOf<uint32>;
  static constexpr int kGroupRows = min(kColumns, 4);
  using Group = Dequantizer<Spec, kGroupRows>;
  static_assert(kPortableRun == 2 * kStepWords, "a run is one pair of each of a step's words");

  TW_DEVICE void load_step(int step) {
    TW_UNROLL
    for (int t = 0; t < kStepWords; ++t) {
      words_[t] = load_bytes<kWordsBytes, kChunkBytes>(panel_ + PackedLayout::word(step, t, row_), kWordsBytes);
    }
  }

  TW_DEVICE void load_group(int group) {
    TW_UNROLL
    for (int i = 0; i < kColumns; i += kGroupRows) {
      groups_[i / kGroupRows] = Group::load(as_global(panel_ + layout_.scale(group, row_ + i)),
                                            as_global(panel_ + layout_.zero(group, row_ + i)));
    }
  }

  PackedLayout layout_;
  const char* panel_;  // null outside the matrix
  int row_;
  Words<kWordsBytes> words_[kStepWords] = {};
  Group groups_[kColumns / kGroupRows] = {};
};

}  // namespace tw::gemm
