// Each output has one vector of partial sums, which takes k in order and is summed at the end. So its bits are the same
// in every register tile, which is what deterministic problems need.
#include <algorithm>
#include <array>

#include "backends/cpu/targets.h"
#include "ops/gemm/simd_product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/gemm/simd_stream.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::gemm::simd::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;
using cpu::HWY_NAMESPACE::detail::decode_fp16;
using cpu::HWY_NAMESPACE::detail::kHalves;

constexpr int kStep = 2 * kLanes;
constexpr int kColumns = kStreams;
constexpr int kMostRows = 3;

struct Step {
  Floats halves[2];
};

// kStep elements, in whichever order is cheapest for the type; a and b agree, as both come through here. FP8 values
// lack the factor kFp8OverFp16.
template <DType kType>
HWY_INLINE Step load_step(const std::byte* from) {
  if constexpr (kType == DType::bf16) {
    const Floats pairs = load<DType::fp32>(from);
    return {{even_bf16(pairs), odd_bf16(pairs)}};
  } else if constexpr (is_fp8(kType)) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    const hn::Repartition<uint16_t, FloatTag> both;
    const auto bits = load_fp8_as_fp16<kType>(both, from);
    return {{decode_fp16(hn::LowerHalf(kHalves, bits)), decode_fp16(hn::UpperHalf(kHalves, bits))}};
#else
    return {{decode_fp16(load_fp8_as_fp16<kType>(kHalves, from)),
             decode_fp16(load_fp8_as_fp16<kType>(kHalves, from + kLanes))}};
#endif
  } else {
    return {{load<kType>(from), load<kType>(from + kLanes * size_of(kType))}};
  }
}

// The last, partial step of a row, padded with zeros.
template <DType kType>
struct PaddedStep {
  void fill(const std::byte* from, int64_t count) { std::memcpy(bytes, from, count * size_of(kType)); }
  std::byte bytes[kStep * size_of(kType)] = {};
};

template <DType kType>
void pack_row(const Product& product, int64_t row, float* to) {
  const std::byte* from = product.a_row(row);
  const RowScales scales = RowScales::of_a(product, row);
  PaddedStep<kType> last;
  for (int64_t k = 0; k < product.k(); k += kStep, from += kStep * size_of(kType)) {
    const bool partial = k + kStep > product.k();
    if (partial) last.fill(from, product.k() - k);
    const Step step = load_step<kType>(partial ? last.bytes : from);
    const Floats scale = splat(is_fp8(kType) ? scales.at(k) * kFp8OverFp16<kType> * kFp8OverFp16<kType> : 1);
    store(hn::Mul(step.halves[0], scale), to + k);
    store(hn::Mul(step.halves[1], scale), to + k + kLanes);
  }
}

using Columns = std::array<const std::byte*, kColumns>;

template <DType kType, int kRows>
HWY_INLINE void add_step(const float* a, int64_t a_stride, const Columns& b, int64_t offset,
                         Floats (&sums)[kRows * kColumns]) {
#pragma GCC unroll 4
  for (int column = 0; column < kColumns; ++column) {
    const Step weights = load_step<kType>(b[column] + offset);
#pragma GCC unroll 6
    for (int i = 0; i < 2 * kRows; ++i) {
      const int half = i / kRows, row = i % kRows;
      Floats& sum = sums[row * kColumns + column];
      sum = hn::MulAdd(load(a + row * a_stride + half * kLanes), weights.halves[half], sum);
    }
  }
}

// Sets `sums` to the products of elements `first` to `end`.
template <DType kType, int kRows>
HWY_INLINE void multiply_span(const float* a, int64_t a_stride, const Columns& b, int64_t first, int64_t end,
                              Floats (&sums)[kRows * kColumns]) {
#pragma GCC unroll 12
  for (Floats& sum : sums) sum = hn::Zero(kFloats);
  for (; first + kStep <= end; first += kStep)
    add_step<kType, kRows>(a + first, a_stride, b, first * size_of(kType), sums);
  if (HWY_LIKELY(first == end)) return;
  PaddedStep<kType> last[kColumns];
#pragma GCC unroll 4
  for (int column = 0; column < kColumns; ++column) last[column].fill(b[column] + first * size_of(kType), end - first);
  add_step<kType, kRows>(a + first, a_stride, {last[0].bytes, last[1].bytes, last[2].bytes, last[3].bytes}, 0, sums);
}

// kRows packed rows of a, times the rows `columns` of b. `out` is [kRows][kColumns].
template <DType kType, int kRows>
void multiply_rows(const Product& product, const float* a, const std::array<int64_t, kColumns>& columns, float* out) {
  const int64_t k = product.k(), a_stride = round_up(k, kPackUnit);
  const auto row_of_b = [&](int i) {
    return product.b.as<std::byte>() + columns[i] * product.b.strides[0] * size_of(kType);
  };
  const Columns b{row_of_b(0), row_of_b(1), row_of_b(2), row_of_b(3)};
  Floats totals[kRows * kColumns];
  if constexpr (is_fp8(kType)) {
    const auto scales_of = [&](int i) { return RowScales::of_b(product, columns[i]); };
    const std::array scales{scales_of(0), scales_of(1), scales_of(2), scales_of(3)};
    for (Floats& total : totals) total = hn::Zero(kFloats);
    for (int64_t first = 0; first < k; first += product.block) {
      Floats sums[kRows * kColumns];
      multiply_span<kType, kRows>(a, a_stride, b, first, std::min(k, first + product.block), sums);
#pragma GCC unroll 12
      for (int i = 0; i < kRows * kColumns; ++i) {
        totals[i] = hn::MulAdd(sums[i], splat(scales[i % kColumns].at(first)), totals[i]);
      }
    }
  } else {
    multiply_span<kType, kRows>(a, a_stride, b, 0, k, totals);
  }
#pragma GCC unroll 3
  for (int i = 0; i < kRows * kColumns; i += kColumns) {
    store_four_sums(totals[i], totals[i + 1], totals[i + 2], totals[i + 3], out + i);
  }
}

// The register tile takes one row of b from each quarter of the tile. That makes four long streams, which the
// hardware prefetches well; adjacent rows, each shorter than a page, come at little over half the speed.
template <DType kType>
void multiply_tile(const Product& product, const Tiling&, const float* packed, const Tile& tile, float* sums) {
  constexpr std::array kByRows{multiply_rows<kType, 1>, multiply_rows<kType, 2>, multiply_rows<kType, kMostRows>};
  const int64_t a_stride = round_up(product.k(), kPackUnit), quarter = ceil_div(tile.columns, kColumns);
  for (int64_t i = 0; i < quarter; ++i) {
    const auto column = [&](int part) { return tile.first_column + std::min(i + part * quarter, tile.columns - 1); };
    const std::array columns{column(0), column(1), column(2), column(3)};
    for (int64_t first = 0; first < tile.rows; first += kMostRows) {
      const int64_t rows = std::min<int64_t>(kMostRows, tile.rows - first);
      float out[kMostRows * kColumns];
      kByRows[rows - 1](product, packed + (tile.first_row + first) * a_stride, columns, out);
      for (int j = 0; j < rows * kColumns; ++j) sums[(first * kColumns + j) * quarter + i] = out[j];
    }
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    narrow(sums + row * kColumns * quarter, tile.columns, product.out.dtype,
           product.out_at(tile.first_row + row, tile.first_column));
  }
}

template <DType kType>
void pack_rows(const Product& product, const Tiling&, int64_t first_row, float* packed, float*) {
  for (int64_t row = first_row; row < std::min(product.m, first_row + kPackUnit); ++row) {
    pack_row<kType>(product, row, packed + row * round_up(product.k(), kPackUnit));
  }
}

Form stream_form_for(DType type) {
  Form form{};
  with_type(type, [&](auto tag) HWY_ATTR {
    if constexpr (tag() != DType::fp32) form = {pack_rows<tag()>, multiply_tile<tag()>};
  });
  return form;
}

}  // namespace
}  // namespace tilewright::gemm::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::gemm::simd {

HWY_EXPORT(stream_form_for);

Form stream_form(DType type) { return HWY_DYNAMIC_DISPATCH(stream_form_for)(type); }

}  // namespace tilewright::gemm::simd
#endif
