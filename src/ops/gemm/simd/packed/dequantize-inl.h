// How the simd GEMM reads 4-bit weights. Include it as simd-inl.h says.
//
// A vector of the packed layout's words has a row of b, which is a column of out, in each lane. After a shift, the low
// nibbles of a lane's two halves are adjacent along k, and a lookup turns them into a pair of bf16, exactly.
#if defined(TILEWRIGHT_GEMM_SIMD_PACKED_DEQUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_GEMM_SIMD_PACKED_DEQUANTIZE_INL_H
#undef TILEWRIGHT_GEMM_SIMD_PACKED_DEQUANTIZE_INL_H
#else
#define TILEWRIGHT_GEMM_SIMD_PACKED_DEQUANTIZE_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>

#include "ops/gemm/simd/packed/element_table.h"
#include "ops/gemm/simd/upcast-inl.h"
#include "templates/formats/packed_layout.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::gemm::simd::HWY_NAMESPACE {

// The loops go along k in halves of the layout's steps, since that is the shortest group.
constexpr int kHalfStep = tw::kPackedStep / 2;
constexpr int kHalfStepPairs = kHalfStep / 2;
constexpr int64_t kHalfStepBytes = tw::kStepBytes / 2;

static_assert(kHalfStep == tw::kMinPackedGroup && tw::kPanelRows % kLanes == 0 && kPackUnit % tw::kPackedStep == 0);
static_assert(std::endian::native == std::endian::little);

// Rows of a are packed in the order of their elements, as fp32 or as pairs of bf16.
template <bool kPairs>
constexpr int kFloatsPerPair = kPairs ? 1 : 2;

template <bool kPairs>
int64_t group_sums_offset(const Args& args) {
  return round_up(args.k(), kPackUnit) / 2 * kFloatsPerPair<kPairs>;
}

template <bool kPairs>
int64_t a_stride_of(const Args& args) {
  return packed_row_floats(args.b_format, args.k()) - round_up(args.k(), kPackUnit) + group_sums_offset<kPairs>(args);
}

// Zeros pad k, and the rows up to a multiple of kMaxStreamRowUnit.
template <bool kPairs>
void pack_in_order(const Args& args, const Tiling&, int64_t first_row, float* packed, float*) {
  const int64_t stride = a_stride_of<kPairs>(args);
  for (int64_t row = first_row; row < std::min(round_up(args.m, kMaxStreamRowUnit), first_row + kPackUnit); ++row) {
    float* to = packed + row * stride;
    const int64_t count = row < args.m ? args.k() : 0;
    std::fill(to + count / 2 * kFloatsPerPair<kPairs>, to + stride, 0.0f);
    if (count == 0) continue;
    if constexpr (kPairs) {
      std::memcpy(to, args.a_row(row), count * size_of(DType::bf16));
    } else {
      upcast(args.a.dtype, args.a_row(row), count, to);
    }
  }
}

// kLanes adjacent rows of b.
struct PackedRows {
  const std::byte *words, *scales, *zeros;
};

class PackedWeights {
 public:
  HWY_INLINE explicit PackedWeights(const Args& args)
      : layout_{tw::as_packed(args.b_format), static_cast<int>(args.k())},
        panels_(args.b.values.as<std::byte>()),
        panel_stride_(args.b.values.strides[0]),
        scales_(layout_.scale(0, 0)),
        zeros_(layout_.zero(0, 0)),
        scale_bytes_(layout_.scale_bytes()),
        half_type_(args.a.dtype) {}

  bool has_zeros() const { return layout_.format.zeros; }
  int half_steps() const { return ceil_div(layout_.k, kHalfStep); }
  int half_steps_per_group() const { return layout_.format.group / kHalfStep; }
  int64_t panel_stride() const { return panel_stride_; }
  int64_t scale_offset(int64_t group) const { return group * tw::kPanelRows * scale_bytes_; }
  static int64_t zero_offset(int64_t group) { return group * tw::kPanelRows; }

  HWY_INLINE PackedRows rows(int64_t first) const {
    const std::byte* panel = panels_ + first / tw::kPanelRows * panel_stride_;
    const int place = static_cast<int>(first % tw::kPanelRows);
    return {panel + tw::PackedLayout::word(0, 0, place), panel + scales_ + place * scale_bytes_,
            panel + zeros_ + place};
  }

  // The nibbles of a step's second half are a byte further on, so a load saves a shift. Its last byte is at worst the
  // first of the panel's scales.
  static HWY_INLINE Ints words(const PackedRows& rows, int half_step, int t) {
    const int64_t offset = tw::PackedLayout::word(half_step >> 1, t, 0) + (half_step & 1);
    Ints loaded;
    std::memcpy(&loaded.raw, rows.words + offset, kLanes * sizeof(int32_t));
    return loaded;
  }

  // What the stored zero points add to the values that ElementLookup gives.
  static HWY_INLINE Floats zero_corrections(const PackedRows& rows, int group) {
    const Ints zeros = load_bytes(rows.zeros + zero_offset(group));
    return hn::ConvertTo(kFloats, hn::Sub(hn::Set(kInts, tw::kDefaultZeroPoint), zeros));
  }

  template <int kCount>
  HWY_INLINE void load_scales(const PackedRows (&rows)[kCount], int group, Floats (&scales)[kCount]) const {
    const auto load_each = [&](const auto& load_one) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 6
      for (int i = 0; i < kCount; ++i) scales[i] = load_one(rows[i].scales + scale_offset(group));
    };
    if (layout_.format.scale_type == tw::ScaleType::ue8m0) {
      load_each([](const std::byte* from) HWY_ATTR { return load_ue8m0(from); });
    } else if (layout_.format.scale_type == tw::ScaleType::e4m3fn) {
      load_each([](const std::byte* from) HWY_ATTR { return load<DType::e4m3fn>(from); });
    } else if (half_type_ == DType::fp16) {
      load_each([](const std::byte* from) HWY_ATTR { return load<DType::fp16>(from); });
    } else {
      load_each([](const std::byte* from) HWY_ATTR { return load<DType::bf16>(from); });
    }
  }

  // The second level of scales comes last, so that a weight without it is exact in bf16.
  HWY_INLINE void apply_row_scales(const Tile& tile, float* sums) const {
    if (!layout_.format.row_scales) return;
    for (int64_t column = 0; column < tile.columns; column += kLanes) {
      const Floats scales = load<DType::fp32>(rows(tile.first_column + column).words + layout_.row_scale(0));
      for (int64_t row = 0; row < tile.rows; ++row) {
        float* at = sums + row * tile.sums_stride() + column;
        store(hn::Mul(load(at), scales), at);
      }
    }
  }

 private:
  static HWY_INLINE Ints load_bytes(const std::byte* from) {
    return hn::PromoteTo(kInts, hn::LoadU(detail::kBytes, reinterpret_cast<const uint8_t*>(from)));
  }

  // The bit below the exponent turns what would be zero into 2^-127, and infinity into NaN.
  static HWY_INLINE Floats load_ue8m0(const std::byte* from) {
    using detail::ints;
    const Ints exponents = load_bytes(from);
    const auto is_extreme = hn::Lt(hn::And(hn::Add(exponents, ints(1)), ints(0xff)), ints(2));
    return hn::BitCast(kFloats, hn::Or(hn::ShiftLeft<23>(exponents), hn::IfThenElseZero(is_extreme, ints(1 << 22))));
  }

  tw::PackedLayout layout_;
  const std::byte* panels_;
  int64_t panel_stride_, scales_, zeros_, scale_bytes_;
  DType half_type_;
};

// Turns elements into the exact values of their ElementTable.
class ElementLookup {
 public:
  // Pair j * kStepWords + t of a half step, from its words t, where j is 0 or 1.
  HWY_INLINE Floats pair(Ints words, int j) const {
    return hn::BitCast(kFloats, look_up(j == 0 ? words : hn::ShiftRight<4>(words)));
  }

#if HWY_TARGET == HWY_AVX3
  HWY_INLINE explicit ElementLookup(const tw::Format& format)
      : table_(hn::LoadU(kInts, reinterpret_cast<const int32_t*>(element_table(format).values.data()))) {}

 private:
  HWY_INLINE Ints look_up(Ints nibbles) const { return Ints{_mm512_permutexvar_epi16(nibbles.raw, table_.raw)}; }

  Ints table_;
#elif HWY_TARGET == HWY_SCALAR
  explicit ElementLookup(const tw::Format& format) : table_(element_table(format)) {}

 private:
  HWY_INLINE Ints look_up(Ints nibbles) const {
    const int32_t both = hn::GetLane(nibbles);
    return hn::Set(kInts,
                   static_cast<int32_t>(table_.values[both & 0xf] | uint32_t{table_.values[both >> 16 & 0xf]} << 16));
  }

  const ElementTable& table_;
#else
  HWY_INLINE explicit ElementLookup(const tw::Format& format)
      : low_(hn::LoadDup128(kBytes, element_table(format).low_bytes.data())),
        high_(hn::LoadDup128(kBytes, element_table(format).high_bytes.data())) {}

 private:
  static constexpr hn::Repartition<uint8_t, FloatTag> kBytes{};

  // The upper byte of each index looks up element 0, whose low byte is zero.
  HWY_INLINE Ints look_up(Ints nibbles) const {
    const hn::Repartition<uint16_t, FloatTag> halves;
    const auto bytes = hn::BitCast(kBytes, hn::And(nibbles, hn::Set(kInts, 0xf000f)));
    const auto high = hn::ShiftLeft<8>(hn::BitCast(halves, hn::TableLookupBytes(high_, bytes)));
    return hn::BitCast(kInts, hn::Or(high, hn::BitCast(halves, hn::TableLookupBytes(low_, bytes))));
  }

  hn::Vec<decltype(kBytes)> low_, high_;
#endif
};

// To nearest even. On AVX-512 it needs has_bf16_dot().
HWY_INLINE Floats round_to_pairs(Floats even, Floats odd) {
#if HWY_TARGET == HWY_AVX3
  alignas(64) static constexpr uint16_t kInterleave[] = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                                         8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
  Ints side_by_side;
  // The intrinsic would need the whole kernel compiled for one more target.
  asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(side_by_side.raw) : "v"(odd.raw), "v"(even.raw));
  return hn::BitCast(kFloats, Ints{_mm512_permutexvar_epi16(_mm512_load_si512(kInterleave), side_by_side.raw)});
#else
  const Ints low = hn::PromoteTo(kInts, detail::encode<DType::bf16>(even));
  return hn::BitCast(kFloats, hn::Or(low, hn::ShiftLeft<16>(hn::PromoteTo(kInts, detail::encode<DType::bf16>(odd)))));
#endif
}

}  // namespace tilewright::gemm::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
