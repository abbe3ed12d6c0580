// Each output has one vector of partial sums, which takes k in order and is summed at the end. So its bits are the same
// in every register tile, which is what deterministic problems need.
#include <algorithm>

#include "backends/cpu/targets.h"
#include "ops/gemm/simd_product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/gemm/simd_stream.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::gemm::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;
using cpu::HWY_NAMESPACE::detail::decode_fp16;
using cpu::HWY_NAMESPACE::detail::kHalves;

constexpr int kStep = 2 * kLanes;
constexpr int kColumns = 4;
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
  const std::byte* from = product.a.address(row);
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

template <DType kType, int kRows>
HWY_INLINE void add_step(const float* a, int64_t a_stride, const std::byte* const (&b)[kColumns], int64_t offset,
                         float b_scale, Floats (&sums)[kRows][kColumns]) {
#pragma GCC unroll 4
  for (int column = 0; column < kColumns; ++column) {
    const Step weights = load_step<kType>(b[column] + offset);
#pragma GCC unroll 6
    for (int i = 0; i < 2 * kRows; ++i) {
      const int half = i / kRows, row = i % kRows;
      Floats inputs = load(a + row * a_stride + half * kLanes);
      // The columns share their scale, so the compiler does this once for all of them.
      if constexpr (is_fp8(kType)) inputs = hn::Mul(inputs, splat(b_scale));
      sums[row][column] = hn::MulAdd(inputs, weights.halves[half], sums[row][column]);
    }
  }
}

// kRows packed rows of a, times kColumns rows of b.
template <DType kType, int kRows>
HWY_NOINLINE void multiply_rows(const Product& product, const float* a, int64_t first_column, float* out,
                                int64_t out_stride) {
  const int64_t k = product.k(), a_stride = round_up(k, kPackUnit), whole = k / kStep * kStep;
  const RowScales scales = RowScales::of_b(product, first_column);
  const auto scale_at = [&](int64_t position) { return is_fp8(kType) ? scales.at(position) : 1; };
  const int64_t row_bytes = product.b.strides[0] * size_of(kType);
  const std::byte* b[kColumns];
  Floats sums[kRows][kColumns];
#pragma GCC unroll 4
  for (int column = 0; column < kColumns; ++column) {
    b[column] = product.b.as<std::byte>() + std::min(first_column + column, product.n() - 1) * row_bytes;
#pragma GCC unroll 3
    for (int row = 0; row < kRows; ++row) sums[row][column] = hn::Zero(kFloats);
  }

  // Rows are too short for the hardware to learn them as streams, so we fetch the next ones while we use these.
  constexpr int kStepBytes = kColumns * kStep * size_of(kType);
  uintptr_t ahead = reinterpret_cast<uintptr_t>(b[0]) + kColumns * row_bytes;
  for (int64_t position = 0; position < whole; position += kStep, ahead += kStepBytes) {
#pragma GCC unroll 4
    for (int line = 0; line < kStepBytes; line += 64) __builtin_prefetch(reinterpret_cast<const void*>(ahead + line));
    add_step<kType>(a + position, a_stride, b, position * size_of(kType), scale_at(position), sums);
  }
  if (whole < k) {
    PaddedStep<kType> last[kColumns];
#pragma GCC unroll 4
    for (int column = 0; column < kColumns; ++column) {
      last[column].fill(b[column] + whole * size_of(kType), k - whole);
      b[column] = last[column].bytes;
    }
    add_step<kType>(a + whole, a_stride, b, 0, scale_at(whole), sums);
  }
#pragma GCC unroll 3
  for (int row = 0; row < kRows; ++row) {
    store_four_sums(sums[row][0], sums[row][1], sums[row][2], sums[row][3], out + row * out_stride);
  }
}

template <DType kType>
void multiply_tile(const Product& product, const Tiling& tiling, const float* packed, const Tile& tile, float* sums) {
  constexpr std::array kByRows{multiply_rows<kType, 1>, multiply_rows<kType, 2>, multiply_rows<kType, kMostRows>};
  const int64_t a_stride = round_up(product.k(), kPackUnit);
  for (int64_t column = 0; column < tile.columns; column += kColumns) {
    for (int64_t row = 0; row < tile.rows; row += kMostRows) {
      kByRows[std::min<int64_t>(kMostRows, tile.rows - row) - 1](product, packed + (tile.first_row + row) * a_stride,
                                                                 tile.first_column + column,
                                                                 sums + row * tiling.n + column, tiling.n);
    }
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    narrow(sums + row * tiling.n, tile.columns, product.out.dtype,
           product.out.address(tile.first_row + row, tile.first_column));
  }
}

template <DType kType>
void pack_rows(const Product& product, const Tiling&, int64_t first_row, float* packed, float*) {
  for (int64_t row = first_row; row < std::min(product.m(), first_row + kPackUnit); ++row) {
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
}  // namespace tilewright::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::gemm {

HWY_EXPORT(stream_form_for);

Form stream_form(DType type) { return HWY_DYNAMIC_DISPATCH(stream_form_for)(type); }

}  // namespace tilewright::gemm
#endif
