// One row of a by INT4, where no single instruction looks up a pair of elements. A mask leaves a nibble in its place,
// so that it converts to its value times a power of 16, which the packed a makes up for. Zero points, stored or not,
// meet only the group's sum of a.
#include <algorithm>

#include "ops/gemm/simd/form.h"

#define HWY_TARGET_INCLUDE "ops/gemm/simd/packed/lone_row.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/gemm/simd/packed/dequantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::gemm::simd::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX2

constexpr int kPanels = kColumnUnit / tw::kPanelRows;
constexpr int kVectorsInPanel = tw::kPanelRows / kLanes;
constexpr int kVectors = kPanels * kVectorsInPanel;
constexpr int kStepsAhead = 8;
// This nibble holds the sign, so it is shifted down instead.
constexpr int kTopShift = 28;

constexpr int place_of(int column) {
  const int shift = tw::PackedLayout::shift_of(column);
  return shift == kTopShift ? 0 : shift;
}

void pack_row(const Args& args, const Tiling& tiling, int64_t first_row, float* packed, float* scratch) {
  static constexpr auto kFactors = [] {
    std::array<float, tw::kPackedStep> factors{};
    for (int i = 0; i < tw::kPackedStep; ++i) factors[i] = 1.0F / static_cast<float>(1 << place_of(i));
    return factors;
  }();
  pack_in_order<false>(args, tiling, first_row, packed, scratch);
  const int64_t group = tw::as_packed(args.b_format).group, k = round_up(args.k(), tw::kPackedStep);
  float* group_sums = packed + group_sums_offset<false>(args);
  for (int64_t first = 0; first < k; first += group) {
    Floats sum = hn::Zero(kFloats);
    for (int64_t i = first; i < std::min(first + group, k); i += kLanes) {
      const Floats values = load(packed + i);
      sum = hn::Add(sum, values);
      store(hn::Mul(values, load(kFactors.data() + i % tw::kPackedStep)), packed + i);
    }
    *group_sums++ = sum_of(sum);
  }
}

HWY_INLINE void add_step(Floats (&acc)[kVectors], const float* a, const PackedRows (&rows)[kVectors], int step) {
  const hn::RebindToUnsigned<decltype(kInts)> unsigned_ints;
#pragma GCC unroll 32
  for (int column = 0; column < tw::kPackedStep; ++column) {
    const int shift = tw::PackedLayout::shift_of(column);
    const Floats value = splat(a[column]);
#pragma GCC unroll 6
    for (int i = 0; i < kVectors; ++i) {
      const std::byte* panel = rows[i / kVectorsInPanel * kVectorsInPanel].words + int64_t{step} * tw::kStepBytes;
      const auto* from =
          reinterpret_cast<const uint32_t*>(panel + tw::PackedLayout::word_of(i % kVectorsInPanel * kLanes, column));
      const auto words = hn::LoadU(unsigned_ints, from);
      const auto nibbles =
          shift == kTopShift ? hn::ShiftRight<kTopShift>(words) : hn::And(words, hn::Set(unsigned_ints, 0xfU << shift));
      acc[i] = hn::MulAdd(hn::ConvertTo(kFloats, hn::BitCast(kInts, nibbles)), value, acc[i]);
    }
    // The compiler would otherwise keep the step's words in registers, and spill them.
    asm volatile("" ::: "memory");
  }
}

// `to_next` is the bytes from these panels to those that are read after them.
void multiply_panels(const Args& args, const PackedWeights& b, const float* a, const PackedRows (&rows)[kVectors],
                     int64_t to_next, float* sums) {
  const float* group_sums = a + group_sums_offset<false>(args);
  const int steps = ceil_div(b.half_steps(), 2), steps_per_group = b.half_steps_per_group() / 2;
  for (int group = 0, step = 0; step < steps; ++group) {
    Floats acc[kVectors];
#pragma GCC unroll 6
    for (int i = 0; i < kVectors; ++i) {
      Floats minus_zeros = splat(-tw::kDefaultZeroPoint);
      if (b.has_zeros()) minus_zeros = hn::Add(minus_zeros, PackedWeights::zero_corrections(rows[i], group));
      acc[i] = hn::Mul(minus_zeros, splat(group_sums[group]));
    }
    for (const int end = std::min(step + steps_per_group, steps); step < end; ++step) {
      const int ahead = step + kStepsAhead;
      const int64_t offset =
          ahead < steps ? int64_t{ahead} * tw::kStepBytes : to_next + int64_t{ahead - steps} * tw::kStepBytes;
#pragma GCC unroll 12
      for (int i = 0; i < kPanels * tw::kStepWords; ++i) {
        __builtin_prefetch(
            rows[i % kPanels * kVectorsInPanel].words + offset + tw::PackedLayout::word(0, i / kPanels, 0), 0, 2);
      }
      add_step(acc, a + int64_t{step} * tw::kPackedStep, rows, step);
    }
#pragma GCC unroll 3
    for (int i = 0; i < kVectors; i += kVectorsInPanel) {
      __builtin_prefetch(rows[i].scales + to_next + b.scale_offset(group), 0, 2);
      if (b.has_zeros()) __builtin_prefetch(rows[i].zeros + to_next + PackedWeights::zero_offset(group), 0, 2);
    }
    Floats scales[kVectors];
    b.load_scales(rows, group, scales);
#pragma GCC unroll 6
    for (int i = 0; i < kVectors; ++i) store(hn::MulAdd(acc[i], scales[i], load(sums + i * kLanes)), sums + i * kLanes);
  }
}

void multiply_tile(const Args& args, const Tiling&, const float* packed, const Tile& tile, float* sums, float*) {
  const PackedWeights b(args);
  const int64_t last_panel = (tile.columns - 1) / tw::kPanelRows * tw::kPanelRows;
  std::fill_n(sums, tile.sums_stride(), 0.0F);
  for (int64_t column = 0; column < tile.columns; column += kColumnUnit) {
    PackedRows rows[kVectors];
    for (int i = 0; i < kVectors; ++i) {
      const int64_t panel = std::min(column + i / kVectorsInPanel * tw::kPanelRows, last_panel);
      rows[i] = b.rows(tile.first_column + panel + i % kVectorsInPanel * kLanes);
    }
    const int64_t to_next = column + kColumnUnit < tile.columns ? kPanels * b.panel_stride() : 0;
    multiply_panels(args, b, packed, rows, to_next, sums + column);
  }
}

Form lone_row_form() { return {pack_row, multiply_tile, kColumnUnit}; }

#else

Form lone_row_form() { return packed_stream_form(false); }

#endif

}  // namespace
}  // namespace tilewright::gemm::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::gemm::simd {

HWY_EXPORT(lone_row_form);

Form packed_lone_row_form() { return HWY_DYNAMIC_DISPATCH(lone_row_form)(); }

}  // namespace tilewright::gemm::simd
#endif
