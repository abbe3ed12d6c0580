// The register tiles that GEMM and attention are built from.
#if defined(TILEWRIGHT_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_TILE_INL_H
#undef TILEWRIGHT_CPU_TILE_INL_H
#else
#define TILEWRIGHT_CPU_TILE_INL_H
#endif

#include <algorithm>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

// The first and the second bf16 in each lane.
HWY_INLINE Floats even_bf16(Floats pairs) { return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kInts, pairs))); }
HWY_INLINE Floats odd_bf16(Floats pairs) { return hn::And(pairs, hn::BitCast(kFloats, hn::Set(kInts, -0x10000))); }

// sum + a * b. With kPairs, a lane of a or b holds two bf16, and both products are added; on AVX-512 that needs
// has_bf16_dot().
template <bool kPairs>
HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  if constexpr (kPairs) {
#if HWY_TARGET == HWY_AVX3
    // The intrinsic would need the whole kernel compiled for one more target.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    // Without this, GCC copies some accumulators to another register and back in every step.
    asm("" : "+v"(sum.raw));
    return sum;
#else
    return hn::MulAdd(even_bf16(a), even_bf16(b), hn::MulAdd(odd_bf16(a), odd_bf16(b), sum));
#endif
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

// A panel holds kPanelWidth rows of a matrix, transposed: element [row][step] is at step * kPanelWidth + row.
constexpr int kPanelWidth = 2 * kLanes;
// With two vectors a row, this fills 16 or 32 registers. It divides 12 on every target.
constexpr int kTileRows = HWY_TARGET == HWY_AVX2 ? 6 : 12;

// Up to kTileRows rows of plain floats: element [row][step] is at row * row_stride + step * step_stride.
struct ScalarRows {
  const float* data;
  int64_t row_stride, step_stride;
};

// A loop that fetches ahead does a little of it after this many steps: a cache line's worth of 16-bit values.
constexpr int kStretch = 32;

struct NoFetch {
  void operator()(int64_t /*step*/) const {}
};

// acc[i * acc_stride + j] gets the dot product of rows[i] and panel row j, over `steps`, for the panel's first
// kVectors * kLanes rows. It calls fetch(step) before each stretch: a burst of prefetches would stall the products.
template <int kVectors, bool kPairs = false, int kRows = kTileRows, class Fetch = NoFetch>
HWY_INLINE void multiply_panel(ScalarRows rows, const float* panel, int64_t steps, float* acc, int64_t acc_stride,
                               bool accumulate, const Fetch& fetch = {}) {
  const int64_t stretch = std::is_same_v<Fetch, NoFetch> ? steps : kStretch;
  Floats tile[kRows * kVectors];
  const auto place = [&](int i) HWY_ATTR { return acc + i / kVectors * acc_stride + i % kVectors * kLanes; };
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) tile[i] = accumulate ? load(place(i)) : hn::Zero(kFloats);
  for (int64_t step = 0; step < steps; step += stretch) {
    fetch(step);
    const float* const end = panel + std::min(stretch, steps - step) * kPanelWidth;
#pragma GCC unroll 2
    for (; panel != end; panel += kPanelWidth, rows.data += rows.step_stride) {
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) {
        const Floats scalar = splat(rows.data[i / kVectors * rows.row_stride]);
        tile[i] = multiply_add<kPairs>(scalar, load(panel + i % kVectors * kLanes), tile[i]);
      }
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) store(tile[i], place(i));
}

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE void store_four_sums(Floats a, Floats b, Floats c, Floats d, float* to) {
  for (const Floats values : {a, b, c, d}) *to++ = sum_of(values);
}

HWY_INLINE void store_sums_of_quads(Floats a, Floats b, Floats c, Floats d, float* to) {
  store_four_sums(a, b, c, d, to);
}

HWY_INLINE Floats load_in_each_quad(const void* from) { return load<DType::fp32>(from); }

HWY_INLINE Floats upcast_bf16_in_each_quad(const void* from) { return load<DType::bf16>(from); }

HWY_INLINE void transpose_four_rows(const float* from, int64_t from_stride, float* to, int64_t /*to_stride*/) {
  for (int row = 0; row < 4; ++row) to[row] = from[row * from_stride];
}

#else

// Adds the vector's groups of four lanes together.
template <class Vector>
HWY_INLINE auto fold_to_four(Vector values) {
  if constexpr (hn::MaxLanes(hn::DFromV<Vector>()) == 4) {
    return values;
  } else {
    const hn::Half<hn::DFromV<Vector> > half;
    return fold_to_four(hn::Add(hn::LowerHalf(half, values), hn::UpperHalf(half, values)));
  }
}

// A quad is a group of four lanes. Each quad of the result has the sums of that quad in a, b, c and d.
HWY_INLINE Floats sums_of_quads(Floats a, Floats b, Floats c, Floats d) {
  const auto merge = [](Floats x, Floats y) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(kFloats, x, y), hn::InterleaveUpper(kFloats, x, y));
  };
  return merge(merge(a, c), merge(b, d));
}

HWY_INLINE void store_sums_of_quads(Floats a, Floats b, Floats c, Floats d, float* to) {
  store(sums_of_quads(a, b, c, d), to);
}

// Sums the lanes of each vector, in half the instructions of four sum_of.
HWY_INLINE void store_four_sums(Floats a, Floats b, Floats c, Floats d, float* to) {
  hn::StoreU(fold_to_four(sums_of_quads(a, b, c, d)), hn::FixedTag<float, 4>(), to);
}

HWY_INLINE Floats load_in_each_quad(const void* from) {
  return hn::LoadDup128(kFloats, static_cast<const float*>(from));
}

HWY_INLINE Floats upcast_bf16_in_each_quad(const void* from) {
  const hn::Repartition<double, FloatTag> doubles;  // since a double is broadcast as it is loaded
  const hn::Repartition<uint16_t, FloatTag> halves;
  double four = 0;
  std::memcpy(&four, from, sizeof four);
  return hn::BitCast(kFloats,
                     hn::InterleaveLower(halves, hn::Zero(halves), hn::BitCast(halves, hn::Set(doubles, four))));
}

// Stores the vector's groups of four lanes, `stride` apart.
template <class Vector>
HWY_INLINE void store_fours(Vector values, float* to, int64_t stride) {
  constexpr int kCount = hn::MaxLanes(hn::DFromV<Vector>());
  if constexpr (kCount == 4) {
    hn::StoreU(values, hn::DFromV<Vector>(), to);
  } else {
    const hn::Half<hn::DFromV<Vector> > half;
    store_fours(hn::LowerHalf(half, values), to, stride);
    store_fours(hn::UpperHalf(half, values), to + kCount / 8 * stride, stride);
  }
}

// Of kLanes columns. Interleaving works within groups of four lanes, so this turns each of those squares.
HWY_INLINE void transpose_four_rows(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const Floats row0 = load(from), row1 = load(from + from_stride);
  const Floats row2 = load(from + 2 * from_stride), row3 = load(from + 3 * from_stride);
  const Floats even_low = hn::InterleaveLower(kFloats, row0, row2), odd_low = hn::InterleaveLower(kFloats, row1, row3);
  const Floats even_high = hn::InterleaveUpper(kFloats, row0, row2);
  const Floats odd_high = hn::InterleaveUpper(kFloats, row1, row3);
  store_fours(hn::InterleaveLower(kFloats, even_low, odd_low), to, 4 * to_stride);
  store_fours(hn::InterleaveUpper(kFloats, even_low, odd_low), to + to_stride, 4 * to_stride);
  store_fours(hn::InterleaveLower(kFloats, even_high, odd_high), to + 2 * to_stride, 4 * to_stride);
  store_fours(hn::InterleaveUpper(kFloats, even_high, odd_high), to + 3 * to_stride, 4 * to_stride);
}

#endif

// to[column][row] = from[row][column]
inline void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                      int64_t to_stride) {
  const int64_t whole_rows = rows / 4 * 4, whole_columns = columns / kLanes * kLanes;
  for (int64_t column = 0; column < whole_columns; column += kLanes) {
    for (int64_t row = 0; row < whole_rows; row += 4) {
      transpose_four_rows(from + row * from_stride + column, from_stride, to + column * to_stride + row, to_stride);
    }
  }
  for (int64_t row = whole_columns == columns ? whole_rows : 0; row < rows; ++row) {
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      to[column * to_stride + row] = from[row * from_stride + column];
    }
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
