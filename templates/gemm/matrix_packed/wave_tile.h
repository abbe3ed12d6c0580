#pragma once

#include "templates/formats/dequantizer.h"
#include "templates/gemm/matrix_packed/pipeline.h"

// One wave's part of a work tile with 4-bit weights: its operands, their dequantising, and its MMAs.
namespace tw::gemm {

// The wave's columns are strips of WeightMma::kWidth: b's, and then the same columns of up. Its share of a K tile is
// multiplied in slices, each within one group of scales, or else of one step with two groups.
template <class Spec>
class PackedWaveTile {
  using Unit = WeightMma;
  using Stage = PackedStage<Spec>;
  using Group = Dequantizer<Spec, kLaneColumns, Unit::kHasBf16Fma>;

  static constexpr int kFragments = Spec::kTileM / Spec::kWavesM / Unit::kHeight;
  static constexpr int kOutStrips = Spec::kTileN / Spec::kWavesN / Unit::kWidth;
  static constexpr int kAllStrips = Spec::kProjections * kOutStrips;
  static constexpr int kDepth = Spec::kTileK / Spec::kWavesK;
  static constexpr int kSliceDepth = Spec::kSliceSteps * kPackedStep;
  static constexpr int kGroup = Spec::kWeights.group;
  static constexpr int kSliceGroups = ceil_div(kSliceDepth, kGroup);
  // An MMA takes half a step: two pairs of a lane's word.
  static constexpr int kHalves = 2 * Spec::kSliceSteps;
  static constexpr int kGroupHalves = kHalves / kSliceGroups;

 public:
  static constexpr int kSlices = kDepth / kSliceDepth;

  // Of one slice. The weights are still packed.
  struct Weights {
    Words<16> words[kAllStrips][Spec::kSliceSteps];
    Group groups[kAllStrips][kSliceGroups];
  };
  struct Activations {
    Words<16> pairs[kFragments][Spec::kSliceSteps];

    TW_DEVICE Words<8> half(int m, int h) const {
      return {{pairs[m][h / 2].word[h % 2 * 2], pairs[m][h / 2].word[h % 2 * 2 + 1]}};
    }
  };

  // `weights` has the slice before, if there is one, whose scales may still apply.
  static TW_DEVICE void load(Weights& weights, const Stage& stage, int slice) {
    constexpr int kScaleBytes = Group::kScaleBytes;
    const int own_panel = (first_column() + Unit::column()) / kPanelRows, row = Unit::column() % kPanelRows;
    const int own_group = first_k() / kGroup * kPanelRows + row;
    const char* words = stage.elements(own_panel, Unit::word() * kStepWords + row / kLaneColumns) +
                        first_k() / kPackedStep * kStepBytes;
    TW_UNROLL
    for (int strip = 0; strip < kAllStrips; ++strip) {
      constexpr int kPitch = Spec::kStageLayout.element_pitch();
      const int panel = (strip / kOutStrips * Spec::kTileN + strip % kOutStrips * Unit::kWidth) / kPanelRows;
      TW_UNROLL
      for (int step = 0; step < Spec::kSliceSteps; ++step) {
        weights.words[strip][step] =
            load_aligned<16>(words + (panel * kPitch + (slice * Spec::kSliceSteps + step) * kStepBytes));
      }
      if (slice * kSliceDepth % kGroup != 0) continue;
      TW_UNROLL
      for (int i = 0; i < kSliceGroups; ++i) {
        const int entry = own_group + (slice * kSliceDepth / kGroup + i) * kPanelRows;
        weights.groups[strip][i] =
            Group::load(stage.scales(own_panel + panel, entry * kScaleBytes), stage.zeros(own_panel + panel, entry));
      }
    }
  }

  static TW_DEVICE Activations load_activations(const Stage& stage, int slice) {
    constexpr int kBytes = kSizeOf<typename Spec::In>;
    Activations a;
    const auto tile = stage.a().from_row(first_row());
    TW_UNROLL
    for (int m = 0; m < kFragments; ++m) {
      TW_UNROLL
      for (int step = 0; step < Spec::kSliceSteps; ++step) {
        const int k = slice * kSliceDepth + step * kPackedStep;
        a.pairs[m][step] = Unit::load(tile, m * Unit::kHeight, k * kBytes, first_k() * kBytes);
      }
    }
    return a;
  }

  TW_DEVICE void multiply(const Activations& a, const Weights& weights) {
    if constexpr (Spec::kScalesAccumulators) {
      multiply_then_scale(a, weights, 0);
      if constexpr (kSliceGroups > 1) multiply_then_scale(a, weights, 1);
    } else {
      scale_then_multiply(a, weights);
    }
  }

  // Follows the last MMA.
  TW_DEVICE void finish() {
    if constexpr (!Spec::kScalesAccumulators && Group::kShortfall != 1) {
      TW_UNROLL
      for (int index = 0; index < kFragments * kAllStrips * kLaneColumns; ++index) {
        auto& strip = acc_[index / kLaneColumns / kAllStrips][index / kLaneColumns % kAllStrips];
        TW_UNROLL
        for (float& value : strip.at[index % kLaneColumns]) value *= Group::kShortfall;
      }
    }
  }

  // The accumulators as the epilogue sees them; see IsOutputs. A scale block of out may be narrower than a strip.
  static constexpr int kRows = kFragments * Unit::kRows;
  static constexpr int kRun = kLaneColumns;
  static constexpr int kRuns = kOutStrips;
  static constexpr int kStrip = Spec::kQuantizes ? min(Unit::kWidth, Spec::kOutBlock) : Unit::kWidth;
  static constexpr int kStrips = kOutStrips;
  static constexpr int kWaveStrip = Unit::kWidth;

  static TW_DEVICE int row(int i) { return first_row() + i / Unit::kRows * Unit::kHeight + Unit::row(i % Unit::kRows); }
  static TW_DEVICE int column(int run) { return first_column() + run * Unit::kWidth + Unit::column(); }
  static TW_DEVICE float row_max(float value) { return Unit::row_max<kStrip>(value); }
  TW_DEVICE float& at(int projection, int i, int run, int j) {
    return acc_[i / Unit::kRows][projection * kOutStrips + run].at[j][i % Unit::kRows];
  }

  // Which of the waves that have the same outputs this is.
  static TW_DEVICE int k_part() { return Spec::kWavesK == 1 ? 0 : wave_index() / (Spec::kWavesM * Spec::kWavesN); }

 private:
  struct Operand {
    Words<8> columns[kLaneColumns];
  };

  static TW_DEVICE int first_row() { return wave_index() / Spec::kWavesN % Spec::kWavesM * kFragments * Unit::kHeight; }
  static TW_DEVICE int first_column() { return wave_index() % Spec::kWavesN * kOutStrips * Unit::kWidth; }
  static TW_DEVICE int first_k() { return k_part() * kDepth; }

  static TW_DEVICE Operand dequantize(const Weights& weights, int strip, int h) {
    const Group& group = weights.groups[strip][h / kGroupHalves];
    Operand operand;
    TW_UNROLL
    for (int index = 0; index < 2 * kLaneColumns; ++index) {
      const int column = index / 2, j = h % 2 * 2 + index % 2;
      const uint32 word = weights.words[strip][h / 2].word[column];
      if constexpr (Spec::kScalesAccumulators) {
        operand.columns[column].word[index % 2] = group.unscaled(word, column, j);
      } else {
        operand.columns[column].word[index % 2] = group.scaled_short(word, column, j);
      }
    }
    return operand;
  }

  TW_DEVICE void scale_then_multiply(const Activations& a, const Weights& weights) {
    TW_UNROLL
    for (int index = 0; index < kHalves * kAllStrips; ++index) {
      const int h = index / kAllStrips, strip = index % kAllStrips;
      const Operand b = dequantize(weights, strip, h);
      TW_UNROLL
      for (int m = 0; m < kFragments; ++m) Unit::multiply<typename Spec::In>(acc_[m][strip], a.half(m, h), b.columns);
    }
  }

  // A fragment goes through the whole group at once, so that few unscaled accumulators are live.
  TW_DEVICE void multiply_then_scale(const Activations& a, const Weights& weights, int group) {
    TW_UNROLL
    for (int strip = 0; strip < kAllStrips; ++strip) {
      Operand b[kGroupHalves];
      float scales[kLaneColumns];
      TW_UNROLL
      for (int h = 0; h < kGroupHalves; ++h) b[h] = dequantize(weights, strip, group * kGroupHalves + h);
      TW_UNROLL
      for (int j = 0; j < kLaneColumns; ++j) scales[j] = weights.groups[strip][group].scale(j);
      TW_UNROLL
      for (int m = 0; m < kFragments; ++m) {
        Unit::Accumulator unscaled{};
        TW_UNROLL
        for (int h = 0; h < kGroupHalves; ++h) {
          Unit::multiply<typename Spec::In>(unscaled, a.half(m, group * kGroupHalves + h), b[h].columns);
        }
        TW_UNROLL
        for (int index = 0; index < kLaneColumns * Unit::kRows; ++index) {
          const int j = index / Unit::kRows, i = index % Unit::kRows;
          acc_[m][strip].at[j][i] += scales[j] * unscaled.at[j][i];
        }
      }
    }
  }

  Unit::Accumulator acc_[kFragments][kAllStrips] = {};
};

}  // namespace tw::gemm
