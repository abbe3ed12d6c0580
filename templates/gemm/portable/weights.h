#pragma once

#include "templates/common/memory.h"
#include "templates/common/tile_layout.h"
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
        const uint32 word = words_[j / 2].word[i] >> PackedLayout::shift_of(first);
        runs[i][j] = element_value(word >> PackedLayout::shift_of(j) & kNibble, zero_point(i));
      }
    }
  }

  TW_DEVICE float scale(int /*row*/, int i, int /*first*/) const { return scale_value(i); }

 private:
  static constexpr int kColumns = Spec::kColumns;
  static constexpr int kGroup = Spec::kWeights.group;
  static constexpr ScaleType kScaleType = Spec::kWeights.scale_type;
  static constexpr int kScaleBytes = PackedLayout{Spec::kWeights, 0}.scale_bytes();
  static constexpr uint32 kNibble = 0xf;
  static_assert(kPortableRun == 2 * kStepWords, "a run is one pair of each of a step's words");

  template <int Bytes>
  TW_DEVICE Words<Bytes> load(int64 offset) const {
    return load_bytes<Bytes, kChunkBytes>(panel_ + offset, Bytes);
  }

  TW_DEVICE void load_step(int step) {
    TW_UNROLL
    for (int t = 0; t < kStepWords; ++t) words_[t] = load<4 * kColumns>(PackedLayout::word(step, t, row_));
  }

  TW_DEVICE void load_group(int group) {
    scales_ = load<kScaleBytes * kColumns>(layout_.scale(group, row_));
    if constexpr (Spec::kWeights.zeros) zeros_ = load<kColumns>(layout_.zero(group, row_));
  }

  template <int Bytes>
  static TW_DEVICE uint32 byte_of(const Words<Bytes>& words, int i) {
    return words.word[i / 4] >> i % 4 * 8 & 0xffU;
  }

  TW_DEVICE uint32 zero_point(int i) const { return Spec::kWeights.zeros ? byte_of(zeros_, i) : kDefaultZeroPoint; }

  static TW_DEVICE float element_value(uint32 code, uint32 zero) {
    if constexpr (Spec::kWeights.element == Element::int4) {
      // The last bit of this float is worth 1. Converting an integer would take a slower pipe.
      constexpr uint32 kTwoToThe23 = 0x4b000000U;
      return float_from_bits(kTwoToThe23 | code) - float_from_bits(kTwoToThe23 | zero);
    } else {
      static_assert(Spec::kWeights.element == Element::e2m1);
      // In these positions the bits read as an fp16 that is too small by the difference of the biases.
      return fp16_to_float(static_cast<uint16>((code & 8U) << 12 | (code & 7U) << 9)) * 0x1p14F;
    }
  }

  TW_DEVICE float scale_value(int i) const {
    if constexpr (kScaleType == ScaleType::ue8m0) {
      // As the exponent of a float, 0 would be zero, and 255 infinity. The top bit of the fraction mends both.
      const uint32 exponent = byte_of(scales_, i);
      return float_from_bits(exponent << 23 | (exponent == 0 || exponent == 0xff ? 1U << 22 : 0));
    } else {
      static_assert(kScaleType == ScaleType::half || kScaleType == ScaleType::e4m3fn);
      return to_float(element_of<Choose<kScaleType == ScaleType::half, typename Spec::In, e4m3fn>>(scales_, i));
    }
  }

  PackedLayout layout_;
  const char* panel_;  // null outside the matrix
  int row_;
  Words<4 * kColumns> words_[kStepWords] = {};
  Words<kScaleBytes * kColumns> scales_{};
  Words<kColumns> zeros_{};
};

}  // namespace tw::gemm
