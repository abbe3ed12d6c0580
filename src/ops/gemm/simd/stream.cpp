// Each output has one vector as its accumulator, which takes k in order and is summed at the end. So its bits are the
// same in every register tile, which is what deterministic problems need.
#include <algorithm>
#include <array>

#include "ops/gemm/simd/args.h"

#define HWY_TARGET_INCLUDE "ops/gemm/simd/stream.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/gemm/simd/upcast-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::gemm::simd::HWY_NAMESPACE {
namespace {

static_assert(kStreams == kDotColumns);

using ColumnNumbers = std::array<int64_t, kStreams>;

template <DType kType, int kRows>
HWY_INLINE void multiply_blocks(const Args& args, const float* a, int64_t a_stride, const DotColumns& b,
                                const ColumnNumbers& columns, Floats (&totals)[kRows * kStreams]) {
  const auto scales_of = [&](int i) { return RowScales::of_b(args, columns[i]); };
  const std::array scales{scales_of(0), scales_of(1), scales_of(2), scales_of(3)};
  Fp8Upcaster<kType> upcasters[kStreams];
  alignas(64) int16_t blocks[kStreams][kLargestBlock];
  const auto block = [&](int i) { return reinterpret_cast<const std::byte*>(blocks[i]); };
  const auto add_block = [&](int64_t first, auto count) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int i = 0; i < kStreams; ++i) upcasters[i].to_fp16(b[i] + first, count, blocks[i]);
    Floats acc[kRows * kStreams];
    multiply_dots<DType::fp16, kRows>(a + first, a_stride, {block(0), block(1), block(2), block(3)},
                                      round_up(count, kPackUnit), acc);
#pragma GCC unroll 12
    for (int i = 0; i < kRows * kStreams; ++i) {
      totals[i] = hn::MulAdd(acc[i], splat(scales[i % kStreams].at(first)), totals[i]);
    }
  };
#pragma GCC unroll 12
  for (Floats& total : totals) total = hn::Zero(kFloats);
  for_blocks(args.k(), args.block, add_block);
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kStreams; ++i) totals[i] = hn::Mul(totals[i], splat(upcasters[i % kStreams].taint()));
}

// kRows packed rows of a, times the rows `columns` of b. The sum of row r and column c goes to out[r * kStreams + c].
template <DType kType, int kRows>
HWY_NOINLINE void multiply_rows(const Args& args, const float* a, const ColumnNumbers& columns, float* out) {
  const int64_t a_stride = round_up(args.k(), kPackUnit);
  const auto row_of_b = [&](int i) { return args.b.as<std::byte>() + columns[i] * args.b.strides[0] * size_of(kType); };
  const DotColumns b{row_of_b(0), row_of_b(1), row_of_b(2), row_of_b(3)};
  Floats totals[kRows * kStreams];
  if constexpr (is_fp8(kType)) {
    multiply_blocks<kType, kRows>(args, a, a_stride, b, columns, totals);
  } else {
    multiply_dots<kType, kRows>(a, a_stride, b, args.k(), totals);
  }
#pragma GCC unroll 3
  for (int i = 0; i < kRows * kStreams; i += kStreams) {
    store_four_sums(totals[i], totals[i + 1], totals[i + 2], totals[i + 3], out + i);
  }
}

// The register tile takes one row of b from each quarter of the tile. That makes four long streams, which the
// hardware prefetches well; adjacent rows, each shorter than a page, come at little over half the speed.
template <DType kType>
void multiply_tile(const Args& args, const Tiling&, const float* packed, const Tile& tile, float* acc) {
  const int64_t a_stride = round_up(args.k(), kPackUnit), quarter = ceil_div(tile.columns, kStreams);
  for (int64_t i = 0; i < quarter; ++i) {
    const auto column = [&](int part) { return tile.first_column + std::min(i + part * quarter, tile.columns - 1); };
    const ColumnNumbers columns{column(0), column(1), column(2), column(3)};
    for_dot_rows(tile.rows, [&](auto rows, int64_t first) HWY_ATTR {
      float out[rows() * kStreams];
      multiply_rows<kType, rows()>(args, packed + (tile.first_row + first) * a_stride, columns, out);
      for (int j = 0; j < rows() * kStreams; ++j) acc[(first * kStreams + j) * quarter + i] = out[j];
    });
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    narrow(acc + row * kStreams * quarter, tile.columns, args.out.dtype,
           args.out_at(tile.first_row + row, tile.first_column));
  }
}

template <DType kType>
void pack_rows(const Args& args, const Tiling&, int64_t first_row, float* packed, float*) {
  for (int64_t row = first_row; row < std::min(args.m, first_row + kPackUnit); ++row) {
    // The fp16 values of b lack a factor, which a makes up for.
    upcast_row<kType>(args, args.a_row(row), RowScales::of_a(args, row), 0, args.k(),
                      packed + row * round_up(args.k(), kPackUnit), kStepFactor<kType>);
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
