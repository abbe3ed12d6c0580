// What the two forms of the simd kernel share: templates/attention/variant.h on vectors.
#if defined(TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H
#undef TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H
#else
#define TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H
#endif

#include <limits>

#include "backends/cpu/tile-inl.h"
#include "ops/attention/simd/block.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::attention::simd::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

static_assert(kRowUnit % kPanelWidth == 0 && kKeyUnit % kLanes == 0 && kKeyUnit % kTileRows == 0);

constexpr float kNoScore = -std::numeric_limits<float>::infinity();

// A vector for variant.h. That is compiled for no instruction set, so it can't call Highway's operators, which insist
// on inlining. These inline once it has become part of a function that is HWY_FLATTEN.
template <class Vector>
struct Lanes {
  Vector raw;
};
inline Lanes<Floats> operator*(const Lanes<Floats>& a, const Lanes<Floats>& b) { return {hn::Mul(a.raw, b.raw)}; }
inline Lanes<Floats> operator-(const Lanes<Floats>& a, const Lanes<Floats>& b) { return {hn::Sub(a.raw, b.raw)}; }

// The `Math` of variant.h.
struct VectorMath {
  explicit VectorMath(const Job& job) : has_softcap(job.softcap != 0), has_alibi(job.alibi != nullptr) {}

  static constexpr float kLogE = 1;
  static Lanes<Floats> tanh(const Lanes<Floats>& x) { return {cpu::HWY_NAMESPACE::tanh(x.raw)}; }
  static Lanes<Floats> distance(const Lanes<Ints>& a, const Lanes<Ints>& b) {
    return {hn::Abs(hn::ConvertTo(kFloats, hn::Sub(a.raw, b.raw)))};
  }
  static Lanes<Floats> mask_outside(const Lanes<Ints>& first, const Lanes<Ints>& end, const Lanes<Ints>& key,
                                    const Lanes<Floats>& score) {
    const auto visible = hn::AndNot(hn::Lt(key.raw, first.raw), hn::Lt(key.raw, end.raw));
    return {hn::IfThenElse(hn::RebindMask(kFloats, visible), score.raw, splat(kNoScore))};
  }

  bool has_softcap, has_alibi;
};

using VectorVariant = tw::attention::Variant<Lanes<Ints>, Lanes<Floats>>;

HWY_INLINE RowVariant variant_of(const Block& block, int row) {
  RowVariant variant =
      tw::attention::row_variant(VectorMath(block.job), block.job, static_cast<int>(block.sequence.number),
                                 block.head(row), block.position(row), block.sequence.kv_len);
  if (block.job.shape.is_sparse()) {
    variant.first_key = 0;
    variant.end_key = block.visible(row, row).end;
  }
  return variant;
}

// `word(i)` has word i of each lane's RowVariant.
template <class Word>
HWY_INLINE VectorVariant variant_from(const Word& word) {
  Floats words[kVariantWords];
#pragma GCC unroll 8
  for (int i = 0; i < kVariantWords; ++i) words[i] = word(i);
  return __builtin_bit_cast(VectorVariant, words);
}

// A row with no visible key has a maximum of -inf; subtracting that would give NaN.
HWY_INLINE Floats finite_or_zero(Floats maxima) { return hn::IfThenZeroElse(hn::Eq(maxima, splat(kNoScore)), maxima); }

}  // namespace tilewright::attention::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
