#pragma once

#include "templates/arch/mma.h"
#include "templates/gemm/matrix/pipeline.h"

// One wave's share of a product's tile, in registers, on the matrix tier.
namespace tw {

// An operand as the matrix unit takes it. FP8 that it can't take is widened to fp16, in two parts;
// both sides of a product are parted alike, so the sum is the same.
template <class Spec, class Operand, class Unit = Mma>
struct Factor {
  using T = typename Spec::Shared;
  static constexpr bool kWidened = kIsFp8<T> && !(kHasFp8Mma && kSame<T, Mma::Fp8>);
  static constexpr int kParts = kWidened ? 2 : 1;
  using Element = Choose<kWidened, fp16, T>;

  static TW_DEVICE Factor of(const Operand& loaded) {
    Factor factor{{loaded}};
    if constexpr (kWidened) {
      TW_UNROLL
      for (int i = 0; i < Operand::kCount; ++i) {
        factor.parts[0].word[i] = widen(loaded.word[i], 0);
        factor.parts[1].word[i] = widen(loaded.word[i], 1);
      }
    }
    return factor;
  }

  static TW_DEVICE uint32 widen(uint32 codes, int part) {
    if constexpr (Spec::kWidenByInstruction) {
      return Unit::upcast_pair(codes >> (16 * part));
    } else {
      return fp8_pair_to_fp16<T>(codes << (8 - 8 * part));
    }
  }

  Operand parts[kParts];
};

// A step is multiplied in slices of K, each as deep as one operand.
template <class Spec>
class WaveTile {
  using T = typename Spec::Shared;
  using Unit = Choose<(Spec::kTileM < kFragment), NarrowMma, Mma>;
  static_assert(IsMma<Unit>);
  using Left = decltype(Unit::load(typename Stage<Spec>::Tile{}, 0, 0));

  static constexpr bool kScaled = kIsFp8<typename Spec::In>;
  // The elements of K that are summed before they are scaled. FP8 instructions keep few bits, so each such span starts
  // from zero.
  static constexpr int kSpan = kScaled ? min(Spec::kTileK, Spec::kBlock) : Spec::kTileK;
  static constexpr int kSliceBytes = min(Mma::kDepthBytes, kSpan* kSizeOf<T>);
  static constexpr int kSpanSlices = kSpan * kSizeOf<T> / kSliceBytes;

  static constexpr int kHeight = min(Spec::kTileM, kFragment);
  static constexpr int kAcross = Spec::kTileN / Spec::kWavesN / kFragment;
  // Fragments whose columns are dealt out so that each lane's are adjacent, and make one store.
  static constexpr int kGathered = min(kAcross, 16 / kSizeOf<typename Spec::Out> / Unit::kColumns);
  static constexpr int kRun = kGathered * Unit::kColumns;

 public:
  static constexpr int kDown = Spec::kTileM / Spec::kWavesM / kHeight;
  static constexpr int kSlices = Spec::kTileK * kSizeOf<T> / kSliceBytes;

  struct Slice {
    Left a[kDown];
    Mma::Operand b[kAcross];
    // Only in the last slice of a span. A fragment's columns lie within one block of b's scales.
    float a_scales[kDown][Unit::kRows];
    float b_scales[kAcross];
  };

  // The column of the tile that a row of b in shared memory stands for.
  static TW_DEVICE int column_of(int row) {
    const int place = Unit::place_of(row % kFragment);
    const int fragment = row / kFragment;
    return fragment / kGathered * kGathered * kFragment + place / Unit::kColumns * kRun +
           fragment % kGathered * Unit::kColumns + place % Unit::kColumns;
  }

  static TW_DEVICE Slice load(const Stage<Spec>& stage, int index) {
    Slice slice;
    const auto a = stage.a().from_row(first_row(0));
    const auto b = stage.b().from_row(first_column(0));
    const int byte = index * kSliceBytes / Mma::kDepthBytes * Mma::kDepthBytes;
    TW_UNROLL
    for (int across = 0; across < kAcross; ++across) slice.b[across] = Unit::load_right(b, across * kFragment, byte);
    TW_UNROLL
    for (int down = 0; down < kDown; ++down) {
      slice.a[down] = Unit::load(a, down * kHeight, byte);
      // A span can be shorter than an operand. The rest of it must then add nothing.
      if (kSliceBytes < Mma::kDepthBytes && (byte + Mma::depth_byte()) / kSliceBytes != index) slice.a[down] = {};
    }
    if constexpr (kScaled) {
      if (ends_span(index)) load_scales(slice, stage, index / kSpanSlices);
    }
    return slice;
  }

  // Only for the fragments from `First` down to `End`.
  template <int First = 0, int End = kDown>
  TW_DEVICE void multiply(const Slice& slice, int index) {
    using B = Factor<Spec, Mma::Operand>;
    B b[kAcross];
    TW_UNROLL
    for (int across = 0; across < kAcross; ++across) b[across] = B::of(slice.b[across]);
    TW_UNROLL
    for (int down = First; down < End; ++down) {
      const auto a = Factor<Spec, Left>::of(slice.a[down]);
      TW_UNROLL
      for (int across = 0; across < kAcross; ++across) {
        typename Unit::Accumulator& sum = kScaled ? unscaled_[down][across] : sums_[down][across];
        if (kScaled && index % kSpanSlices == 0) sum = {};
        TW_UNROLL
        for (int part = 0; part < B::kParts; ++part) {
          Unit::template multiply<typename B::Element>(sum, a.parts[part], b[across].parts[part]);
        }
      }
    }
  }

  // Follows the multiplication of the same fragments.
  template <int First = 0, int End = kDown>
  TW_DEVICE void scale(const Slice& slice, int index) {
    if (!kScaled || !ends_span(index)) return;
    TW_UNROLL
    for (int down = First; down < End; ++down) {
      TW_UNROLL
      for (int across = 0; across < kAcross; ++across) {
        TW_UNROLL
        for (int i = 0; i < Unit::kRows; ++i) {
          const float scale = slice.a_scales[down][i] * slice.b_scales[across];
          TW_UNROLL
          for (int j = 0; j < Unit::kColumns; ++j)
            sums_[down][across].at[i][j] += scale * unscaled_[down][across].at[i][j];
        }
      }
    }
  }

  TW_DEVICE void store(const TileOf<Spec>& tile, int columns) const {
    using Out = typename Spec::Out;
    if (tile.is_split()) {
      // Rows of partial sums are aligned, and have room for whole runs.
      for_each_run<fp32>(tile, [&](char* row, int first, auto words) {
        if (first < columns) store_aligned(row + int64{first} * kSizeOf<fp32>, words);
      });
    } else {
      for_each_run<Out>(
          tile, [&](char* row, int first, auto words) { store_packed_in_row<Out>(row, first, columns, words); });
    }
  }

 private:
  static TW_DEVICE int first_row(int down) { return (wave_index() / Spec::kWavesN * kDown + down) * kHeight; }
  static TW_DEVICE int first_column(int across) {
    return (wave_index() % Spec::kWavesN * kAcross + across) * kFragment;
  }
  static constexpr bool ends_span(int index) { return (index + 1) % kSpanSlices == 0; }

  static TW_DEVICE void load_scales(Slice& slice, const Stage<Spec>& stage, int block) {
    TW_UNROLL
    for (int down = 0; down < kDown; ++down) {
      TW_UNROLL
      for (int i = 0; i < Unit::kRows; ++i)
        slice.a_scales[down][i] = stage.a_scale(block, first_row(down) + Unit::row(i));
    }
    TW_UNROLL
    for (int across = 0; across < kAcross; ++across) {
      slice.b_scales[across] = stage.b_scale(block, first_column(0) / Spec::kBlock + across * kFragment / Spec::kBlock);
    }
  }

  // Calls `visit(row, first column, words)` for each run of up to 16 bytes that this lane has in a row of the matrix.
  template <class Out, class Visit>
  TW_DEVICE void for_each_run(const TileOf<Spec>& tile, const Visit& visit) const {
    constexpr int kEach = min(kRun, 16 / kSizeOf<Out>);
    const int corner = tile.first_column + first_column(0) + Unit::place_of(Unit::column(0)) * kGathered;
    TW_UNROLL
    for (int index = 0; index < kDown * Unit::kRows; ++index) {
      const int down = index / Unit::kRows;
      const int i = index % Unit::kRows;
      char* row = tile.out_row(first_row(down) + Unit::row(i));
      if (row == nullptr) continue;
      TW_UNROLL
      for (int first = 0; first < kAcross * Unit::kColumns; first += kEach) {
        const auto value = [&](int j) {
          return sums_[down][(first + j) / Unit::kColumns].at[i][(first + j) % Unit::kColumns];
        };
        visit(row, corner + first / kRun * kGathered * kFragment + first % kRun, rounded<Out, kEach>(value));
      }
    }
  }

  template <class Out, int Count, class Value>
  static TW_DEVICE Words<Count * kSizeOf<Out>> rounded(const Value& value) {
    Words<Count * kSizeOf<Out>> words;
    TW_UNROLL
    for (int i = 0; i < Count * kSizeOf<Out> / 4; ++i) {
      if constexpr (kSame<Out, fp32>) {
        words.word[i] = bits_of(value(i));
      } else {
        words.word[i] = Mma::round_pair<Out>(value(2 * i), value(2 * i + 1));
      }
    }
    return words;
  }

  typename Unit::Accumulator sums_[kDown][kAcross] = {};
  typename Unit::Accumulator unscaled_[kDown][kAcross];
};

}  // namespace tw
