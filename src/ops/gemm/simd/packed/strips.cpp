// Vector lanes run along n. A strip of b, two vectors wide and Tiling::k deep, is dequantised into the cache once, and
// meets all the tile's rows of a as outer products. With pairs, that rounds an INT4 weight to bf16; the other formats
// stay exact.
#include <algorithm>

#include "ops/gemm/simd/form.h"

#define HWY_TARGET_INCLUDE "ops/gemm/simd/packed/strips.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/gemm/simd/packed/dequantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::gemm::simd::HWY_NAMESPACE {
namespace {

constexpr int kVectors = kPanelWidth / kLanes;
// Register tiles have one to three times this many rows.
constexpr int kRowUnit = kTileRows / 3;

static_assert(kMaxStreamRowUnit % kRowUnit == 0 && kPanelWidth <= kPackUnit);

// Within a tile: kPanelWidth rows of b from `column`, and Tiling::k elements from `k`.
struct Strip {
  HWY_INLINE Strip(const PackedWeights& b, const Tiling& tiling, const Tile& tile, int64_t column, int64_t k)
      : first(static_cast<int>(k / kHalfStep)),
        end(std::min(static_cast<int>((k + tiling.k) / kHalfStep), b.half_steps())) {
    const int64_t last_vector = (tile.columns - 1) / kLanes * kLanes;
    for (int i = 0; i < kVectors; ++i) rows[i] = b.rows(tile.first_column + std::min(column + i * kLanes, last_vector));
  }

  int first, end;  // half steps
  PackedRows rows[kVectors];
};

// Into a panel, as multiply_panel takes it.
template <bool kPairs>
HWY_NOINLINE void dequantize(const Args& args, const PackedWeights& b, const Strip strip, float* HWY_RESTRICT panel) {
  constexpr int kPairFloats = kFloatsPerPair<kPairs> * kPanelWidth;
  const ElementLookup lookup(args.b_format);
  for (int half_step = strip.first, group = half_step / b.half_steps_per_group(); half_step < strip.end; ++group) {
    Floats scales[kVectors];
    b.load_scales(strip.rows, group, scales);
    Floats offsets[kVectors];
#pragma GCC unroll 2
    for (int i = 0; i < kVectors; ++i) {
      offsets[i] = b.has_zeros() ? hn::Mul(PackedWeights::zero_corrections(strip.rows[i], group), scales[i]) : splat(0);
    }
    for (const int end = std::min(half_step + b.half_steps_per_group(), strip.end); half_step < end; ++half_step) {
#pragma GCC unroll 16
      for (int i = 0; i < kHalfStepPairs * kVectors; ++i) {
        const int vector = i % kVectors, j = i / kVectors % 2, t = i / kVectors / 2;
        const Floats both = lookup.pair(PackedWeights::words(strip.rows[vector], half_step, t), j);
        const Floats even = hn::MulAdd(even_bf16(both), scales[vector], offsets[vector]);
        const Floats odd = hn::MulAdd(odd_bf16(both), scales[vector], offsets[vector]);
        float* to = panel + (j * tw::kStepWords + t) * kPairFloats + vector * kLanes;
        if constexpr (kPairs) {
          store(round_to_pairs(even, odd), to);
        } else {
          store(even, to);
          store(odd, to + kPanelWidth);
        }
      }
      panel += kHalfStepPairs * kPairFloats;
    }
  }
}

// Fetches a strip while the one before is multiplied: the part that matches kStretch steps of a panel.
template <bool kPairs>
HWY_INLINE void fetch_stretch(const PackedWeights& b, const Strip& strip, int64_t step) {
  constexpr int kStepsPerHalf = kHalfStepPairs * kFloatsPerPair<kPairs>;
  constexpr int64_t kLineBytes = cpu::Scratch::kLineBytes, kBytes = kStretch / kStepsPerHalf * kHalfStepBytes;
  const int half_step = strip.first + static_cast<int>(step / kStepsPerHalf);
  const int group = half_step >> std::countr_zero(static_cast<unsigned>(b.half_steps_per_group()));
  // Narrower vectors share a panel of the layout.
#pragma GCC unroll 2
  for (int i = 0; i < kVectors; i += tw::kPanelRows / kLanes) {
    const PackedRows& rows = strip.rows[i];
#pragma GCC unroll 8
    for (int64_t at = 0; at < kBytes; at += kLineBytes) {
      __builtin_prefetch(rows.words + half_step * kHalfStepBytes + at, 0, 2);
    }
    __builtin_prefetch(rows.scales + b.scale_offset(group), 0, 2);
    if (b.has_zeros()) __builtin_prefetch(rows.zeros + PackedWeights::zero_offset(group), 0, 2);
  }
}

// Adds `rows` rows of a, times the panel's first kWidth vectors, to their sums.
template <bool kPairs, int kWidth>
HWY_NOINLINE void sweep_rows(ScalarRows a, int64_t rows, const float* panel, int64_t steps, float* sums,
                             int64_t sums_stride, bool accumulate, const PackedWeights& b, const Strip& next) {
  const auto fetch = [&](int64_t step) HWY_ATTR
      __attribute__((always_inline)) { fetch_stretch<kPairs>(b, next, step); };
  for (; rows > 0; rows -= kTileRows, a.data += kTileRows * a.row_stride, sums += kTileRows * sums_stride) {
    if (rows > 2 * kRowUnit) {
      multiply_panel<kWidth, kPairs>(a, panel, steps, sums, sums_stride, accumulate, fetch);
    } else if (rows > kRowUnit) {
      multiply_panel<kWidth, kPairs, 2 * kRowUnit>(a, panel, steps, sums, sums_stride, accumulate);
    } else {
      multiply_panel<kWidth, kPairs, kRowUnit>(a, panel, steps, sums, sums_stride, accumulate);
    }
  }
}

template <bool kPairs>
void multiply_tile(const Args& args, const Tiling& tiling, const float* packed, const Tile& tile, float* sums,
                   float* panel) {
  const PackedWeights b(args);
  const int64_t a_stride = a_stride_of<kPairs>(args);
  for (int64_t k = 0; k < args.k(); k += tiling.k) {
    const ScalarRows a{packed + tile.first_row * a_stride + k / 2 * kFloatsPerPair<kPairs>, a_stride, 1};
    for (int64_t column = 0; column < tile.columns; column += kPanelWidth) {
      const Strip strip(b, tiling, tile, column, k);
      const bool ends_row = column + kPanelWidth >= tile.columns;
      const Strip next(b, tiling, tile, ends_row ? 0 : column + kPanelWidth,
                       ends_row && k + tiling.k < args.k() ? k + tiling.k : k);
      dequantize<kPairs>(args, b, strip, panel);
      const auto sweep = tile.columns - column > kLanes ? sweep_rows<kPairs, 2> : sweep_rows<kPairs, 1>;
      sweep(a, tile.rows, panel, (strip.end - strip.first) * kHalfStepPairs * kFloatsPerPair<kPairs>, sums + column,
            tile.sums_stride(), k > 0, b, next);
    }
  }
  b.apply_row_scales(tile, sums);
}

template <bool kPairs>
constexpr Form kStripForm{pack_in_order<kPairs>, multiply_tile<kPairs>, kPanelWidth};

Form strip_form_for(bool bf16_pairs) {
  if (bf16_pairs) return kStripForm<kHasPairs>;
  return kStripForm<false>;
}

}  // namespace
}  // namespace tilewright::gemm::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::gemm::simd {

HWY_EXPORT(strip_form_for);

Form packed_strip_form(bool bf16_pairs) { return HWY_DYNAMIC_DISPATCH(strip_form_for)(bf16_pairs); }

}  // namespace tilewright::gemm::simd
#endif
