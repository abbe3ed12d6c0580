#pragma once

#include "templates/formats/dequantizer.h"
#include "templates/gemm/hopper_packed/spec.h"

namespace tw::gemm {

// One thread's rows of the weights, on their way from a stage to wgmma's A registers, a slice of K at a time.
template <class Spec>
class ThreadWeights {
  using Shared = PackedStorage<Spec>;
  static constexpr int kRows = Spec::kThreadColumns;
  static constexpr int kGroup = Spec::kWeights.group;
  static constexpr int kDepth = kWgmmaDepthBytes / kSizeOf<typename Spec::In>;
  static constexpr int kSliceK = Spec::kLayout.slice_k();
  using Group = Dequantizer<Spec, kRows>;
  // NVFP4's scales are many, and dear to decode. The lanes of a quad have the same rows, so each decodes one group of
  // four, and they shuffle the factors.
  static constexpr bool kSharesScales = Group::kShortfall != 1;
  static constexpr int kSharers = kSharesScales ? kStepWords : 1;
  static constexpr int kScalesK = kSharers * kGroup;  // the columns for which a thread loads one group's scales
  static constexpr int kSliceGroups = ceil_div(kSliceK, kScalesK);
  static_assert(!kSharesScales || Spec::kTileK % kScalesK == 0);
  static_assert(Group::kCanScale || Spec::kPromotes);

 public:
  static constexpr int kSlices = Spec::kTileK / kSliceK;
  static constexpr int kDepths = kSliceK / kDepth;  // a slice's wgmmas for each accumulator
  // What the accumulators must be multiplied by in the end, unless they are promoted.
  static constexpr float kShortfall = Group::kShortfall;
  using Operands = Words<16>[kDepths][Spec::kLayout.accumulators()];

  // As it lies in memory.
  struct Slice {
    Words<kRows * kSizeOf<uint32>> words[Spec::kProjections][kSliceK / kPackedStep];
    Group groups[Spec::kProjections][kSliceGroups];
  };

  TW_DEVICE explicit ThreadWeights(int consumer) {
    constexpr int kSteps = Spec::kLayout.steps();
    constexpr int kGroups = Spec::kLayout.groups();
    const int panel = Spec::first_column(consumer) / kPanelRows;
    const int row = Spec::first_column(consumer) % kPanelRows;
    const auto word = static_cast<int>(PackedLayout::word(panel * kSteps, lane_index() % kStepWords, row));
    first_word_ = word ^ swizzle_of(word);
    first_scale_ = (panel * kGroups + lane_index() % kSharers) * kPanelRows + row;
  }

  // `to` holds the stage's slice before this one, whose group may go on.
  TW_DEVICE void read(Slice& to, int stage, int slice) const {
    for_each_depth(slice, [&](int projection, int k) {
      if (k % kPackedStep == 0) {
        to.words[projection][k % kSliceK / kPackedStep] =
            load_aligned<kRows * kSizeOf<uint32>>(Shared::elements(stage, projection) + word_offset(k / kPackedStep));
      }
      if (k % kScalesK == 0) {
        const int scale = first_scale_ + k / kGroup * kPanelRows;
        to.groups[projection][k % kSliceK / kScalesK] = Group::load(
            Shared::scales(stage, projection) + scale * Group::kScaleBytes, Shared::zeros(stage, projection) + scale);
      }
    });
  }

  static TW_DEVICE void dequantize(Operands& operands, const Slice& from, int slice) {
    for_each_depth(0, [&](int projection, int k) {
      const Group& group = from.groups[projection][k / kScalesK];
      uint32 factors[kRows / 2];
      if constexpr (kSharesScales) {
        const int owner = (slice * kSliceK + k) / kGroup % kSharers;
        TW_UNROLL
        for (int i = 0; i < kRows / 2; ++i) factors[i] = shuffle<kSharers>(group.short_factors(i), owner);
      }
      // A's registers are the first row and the second in eight columns, and then both in the next eight.
      TW_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        const int row = i % kRows;
        const int pair = k % kPackedStep / 8 + i / kRows;
        const uint32 word = from.words[projection][k / kPackedStep].word[row];
        uint32& to = operands[k / kDepth][projection * Spec::kWgmmaTiles + row / 2].word[i / kRows * 2 + row % 2];
        if constexpr (Spec::kPromotes) {
          to = group.unscaled(word, row, pair);
        } else if constexpr (kSharesScales) {
          to = Group::scaled_short_by(factors[row / 2], word, row, pair);
        } else {
          to = group.scaled(word, row, pair);
        }
      }
    });
  }

 private:
  // Calls `visit(projection, k)` with each wgmma's first column in the K tile.
  template <class Visit>
  static TW_DEVICE void for_each_depth(int slice, const Visit& visit) {
    TW_UNROLL
    for (int i = 0; i < kDepths * Spec::kProjections; ++i) {
      visit(i % Spec::kProjections, slice * kSliceK + i / Spec::kProjections * kDepth);
    }
  }

  static TW_DEVICE int swizzle_of(int offset) { return offset / kPanelRowBytes % kSwizzleRows * kChunkBytes; }
  // A step's bits of the offset are none of the thread's own, so only its part of the swizzle is left to apply.
  TW_DEVICE int word_offset(int step) const {
    return (first_word_ ^ swizzle_of(step * kStepBytes)) + step * kStepBytes;
  }

  int first_word_, first_scale_;
};

}  // namespace tw::gemm
