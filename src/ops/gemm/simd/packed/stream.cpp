// Vector lanes run along n. Elements are looked up in registers and meet broadcast values of a, and each group's
// accumulators are then scaled into the sums. Without pairs, every output takes k in order, so its bits are the same in
// every register tile, which is what deterministic problems need.
#include <algorithm>

#include "ops/gemm/simd/form.h"

#define HWY_TARGET_INCLUDE "ops/gemm/simd/packed/stream.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/gemm/simd/packed/dequantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::gemm::simd::HWY_NAMESPACE {
namespace {

// How far ahead each panel is fetched.
constexpr int kHalfStepsAhead = 16;

// A register tile's rows of b.
template <int kVectors>
struct Strip {
  static_assert(kColumnUnit % (kVectors * kLanes) == 0 && kColumnUnit % tw::kPanelRows == 0);

  PackedRows rows[kVectors];
  int64_t to_next;  // the bytes from these panels to those that are read after them

  // Into the second-level cache, and past a panel's last element, on to the next one's.
  HWY_INLINE void fetch_ahead_of(int half_step, int half_steps) const {
    const int ahead = half_step + kHalfStepsAhead;
    const int64_t offset =
        ahead < half_steps ? ahead * kHalfStepBytes : to_next + (ahead - half_steps) * kHalfStepBytes;
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kVectors; ++i) {
      __builtin_prefetch(rows[i / 2].words + offset + i % 2 * cpu::Scratch::kLineBytes, 0, 2);
    }
  }

  HWY_INLINE void fetch_next(const std::byte* PackedRows::* part, int64_t offset) const {
#pragma GCC unroll 4
    for (const PackedRows& each : rows) __builtin_prefetch(each.*part + to_next + offset, 0, 2);
  }
};

template <bool kPairs, int kVectors, int kRows>
class RegisterTile {
 public:
  HWY_INLINE RegisterTile() {
#pragma GCC unroll 24
    for (Floats& sum : acc_) sum = hn::Zero(kFloats);
  }

  // `a` is at the half step.
  HWY_INLINE void add(const float* a, int64_t a_stride, const Strip<kVectors>& strip, int half_step,
                      const ElementLookup& lookup) {
#pragma GCC unroll 8
    for (int i = 0; i < kHalfStepPairs; ++i) {
      const int j = i % 2, t = i / 2;
      Floats b[kFloatsPerPair<kPairs>][kVectors];
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        const Floats both = lookup.pair(PackedWeights::words(strip.rows[vector], half_step, t), j);
        b[0][vector] = kPairs ? both : even_bf16(both);
        if constexpr (!kPairs) b[1][vector] = odd_bf16(both);
      }
      const float* pair = a + (j * tw::kStepWords + t) * kFloatsPerPair<kPairs>;
#pragma GCC unroll 36
      for (int n = 0; n < kFloatsPerPair<kPairs> * kSums; ++n) {
        const int vector = n % kVectors, row = n / kVectors % kRows, part = n / kSums;
        Floats& sum = acc_[j % kChains * kSums + vector * kRows + row];
        sum = multiply_add<kPairs>(splat(pair[row * a_stride + part]), b[part][vector], sum);
      }
    }
  }

  // A zero point is the same for all of a group, so it meets only the group's sum of a.
  HWY_INLINE void add_zero_points(const float* group_sum, int64_t a_stride, const Strip<kVectors>& strip, int group) {
#pragma GCC unroll 24
    for (int i = 0; i < kSums; ++i) {
      const Floats corrections = PackedWeights::zero_corrections(strip.rows[i / kRows], group);
      acc_[i] = hn::MulAdd(splat(group_sum[i % kRows * a_stride]), corrections, acc_[i]);
    }
  }

  HWY_INLINE void add_scaled_to(float* sums, int64_t sums_stride, const Floats (&scales)[kVectors]) const {
#pragma GCC unroll 24
    for (int i = 0; i < kSums; ++i) {
      float* at = sums + i % kRows * sums_stride + i / kRows * kLanes;
      const Floats sum = kChains == 1 ? acc_[i] : hn::Add(acc_[i], acc_[i + (kChains - 1) * kSums]);
      store(hn::MulAdd(sum, scales[i / kRows], load(at)), at);
    }
  }

 private:
  static constexpr int kSums = kVectors * kRows;
  // One row's dot products would wait for one another.
  static constexpr int kChains = kPairs && kRows == 1 ? 2 : 1;

  Floats acc_[kChains * kSums];
};

template <bool kPairs, int kVectors, int kRows>
HWY_NOINLINE void multiply_strip(const Args& args, const PackedWeights& weights, const float* a,
                                 const Strip<kVectors>& given, float* HWY_RESTRICT sums, int64_t sums_stride) {
  const Strip<kVectors> strip = given;  // copies can stay in registers
  const PackedWeights b = weights;
  const ElementLookup lookup(args.b_format);
  const int64_t a_stride = a_stride_of<kPairs>(args);
  const float* group_sums = a + group_sums_offset<kPairs>(args);
  const int half_steps = b.half_steps();
  for (int group = 0, half_step = 0; half_step < half_steps; ++group) {
    RegisterTile<kPairs, kVectors, kRows> tile;
    for (const int end = std::min(half_step + b.half_steps_per_group(), half_steps); half_step < end; ++half_step) {
      strip.fetch_ahead_of(half_step, half_steps);
      tile.add(a, a_stride, strip, half_step, lookup);
      a += kHalfStepPairs * kFloatsPerPair<kPairs>;
    }
    strip.fetch_next(&PackedRows::scales, b.scale_offset(group));
    if (b.has_zeros()) {
      strip.fetch_next(&PackedRows::zeros, PackedWeights::zero_offset(group));
      tile.add_zero_points(group_sums + group, a_stride, strip, group);
    }
    Floats scales[kVectors];
    b.load_scales(strip.rows, group, scales);
    tile.add_scaled_to(sums, sums_stride, scales);
  }
}

// By the count of rows, less one.
template <bool kPairs, int kVectors, int... kIndices>
constexpr auto strip_functions(std::integer_sequence<int, kIndices...>) {
  return std::array{multiply_strip<kPairs, kVectors, kIndices + 1>...};
}

// In register tiles of up to kMaxRows rows of a by kVectors of b.
template <bool kPairs, int kVectors, int kMaxRows>
void multiply_strips(const Args& args, const float* packed, const Tile& tile, float* sums) {
  static constexpr auto kMultiply = strip_functions<kPairs, kVectors>(std::make_integer_sequence<int, kMaxRows>());
  const PackedWeights b(args);
  const int64_t a_stride = a_stride_of<kPairs>(args), sums_stride = tile.sums_stride();
  const int64_t last_vector = (tile.columns - 1) / kLanes * kLanes;
  // As even as can be, since each register tile looks the elements up again.
  const int64_t rows_at_once = ceil_div(tile.rows, ceil_div(tile.rows, kMaxRows));
  std::fill_n(sums, tile.rows * sums_stride, 0.0f);
  for (int64_t column = 0; column < tile.columns; column += kVectors * kLanes) {
    Strip<kVectors> strip{};
    strip.to_next = column + kColumnUnit < tile.columns ? kColumnUnit / tw::kPanelRows * b.panel_stride() : 0;
    for (int i = 0; i < kVectors; ++i) {
      strip.rows[i] = b.rows(tile.first_column + std::min(column + i * kLanes, last_vector));
    }
    for (int64_t row = 0; row < tile.rows; row += rows_at_once) {
      kMultiply[std::min(rows_at_once, tile.rows - row) - 1](args, b, packed + (tile.first_row + row) * a_stride, strip,
                                                             sums + row * sums_stride + column, sums_stride);
    }
  }
  b.apply_row_scales(tile, sums);
}

template <bool kPairs>
void multiply_tile(const Args& args, const Tiling&, const float* packed, const Tile& tile, float* sums, float*) {
  if constexpr (HWY_TARGET == HWY_AVX2) {
    // With its 16 registers, only a lone row has room for three vectors.
    (tile.rows == 1 ? multiply_strips<kPairs, 3, 1> : multiply_strips<kPairs, 2, 4>)(args, packed, tile, sums);
  } else {
    multiply_strips<kPairs, 3, 6>(args, packed, tile, sums);
  }
}

template <bool kPairs>
void pack_with_group_sums(const Args& args, const Tiling& tiling, int64_t first_row, float* packed, float* scratch) {
  pack_in_order<kPairs>(args, tiling, first_row, packed, scratch);
  if (!args.b_format.zeros) return;
  const auto load_half = [&](const uint16_t* from, int64_t count) HWY_ATTR {
    return args.a.dtype == DType::bf16 ? load_first<DType::bf16>(from, count) : load_first<DType::fp16>(from, count);
  };
  const int64_t group = tw::as_packed(args.b_format).group, k = args.k();
  for (int64_t row = first_row; row < std::min(args.m, first_row + kPackUnit); ++row) {
    const auto* values = reinterpret_cast<const uint16_t*>(args.a_row(row));
    float* to = packed + row * a_stride_of<kPairs>(args) + group_sums_offset<kPairs>(args);
    for (int64_t first = 0; first < k; first += group) {
      Floats sum = hn::Zero(kFloats);
      for (int64_t i = first; i < std::min(first + group, k); i += kLanes)
        sum = hn::Add(sum, load_half(values + i, k - i));
      *to++ = sum_of(sum);
    }
  }
}

template <bool kPairs>
constexpr Form kStreamForm{pack_with_group_sums<kPairs>, multiply_tile<kPairs>, kColumnUnit};

Form stream_form_for(bool bf16_pairs) {
  if (bf16_pairs) return kStreamForm<kHasPairs>;
  return kStreamForm<false>;
}

}  // namespace
}  // namespace tilewright::gemm::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::gemm::simd {

HWY_EXPORT(stream_form_for);

Form packed_stream_form(bool bf16_pairs) { return HWY_DYNAMIC_DISPATCH(stream_form_for)(bf16_pairs); }

}  // namespace tilewright::gemm::simd
#endif
