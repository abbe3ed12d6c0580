// What the two forms of the simd kernel share: turning products into masked scores.
#if defined(TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H
#undef TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H
#else
#define TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H
#endif

#include <limits>

#include "backends/cpu/tile-inl.h"
#include "ops/attention/simd/cache.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::attention::simd::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

static_assert(kRowUnit % kPanelWidth == 0 && kKeyUnit % kLanes == 0 && kKeyUnit % kTileRows == 0);

constexpr float kNoScore = -std::numeric_limits<float>::infinity();

// For each lane: its row's position, visible keys and ALiBi slope.
struct RowLanes {
  Ints position, first_key, end_key;
  Floats slope;
};

// A copy of the job's constants, which a loop that stores floats would otherwise have to read again and again.
class ScoreRule {
 public:
  explicit ScoreRule(const Job& job) : scale_(job.score_scale), cap_(job.shape.softcap), alibi_(job.shape.alibi) {}

  HWY_INLINE Floats scores(Floats products, Ints keys, const RowLanes& rows) const {
    Floats scores = hn::Mul(products, splat(scale_));
    if (cap_ != 0) scores = hn::Mul(tanh(hn::Mul(scores, splat(1 / cap_))), splat(cap_));
    if (!alibi_) return scores;
    return hn::NegMulAdd(rows.slope, hn::Abs(hn::ConvertTo(kFloats, hn::Sub(rows.position, keys))), scores);
  }

  HWY_INLINE Floats masked_scores(Floats products, Ints keys, const RowLanes& rows) const {
    const auto visible = hn::AndNot(hn::Lt(keys, rows.first_key), hn::Lt(keys, rows.end_key));
    return hn::IfThenElse(hn::RebindMask(kFloats, visible), scores(products, keys, rows), splat(kNoScore));
  }

 private:
  float scale_, cap_;
  bool alibi_;
};

// A row with no visible key has a maximum of -inf; subtracting that would give NaN.
HWY_INLINE Floats finite_or_zero(Floats maxima) { return hn::IfThenZeroElse(hn::Eq(maxima, splat(kNoScore)), maxima); }

}  // namespace tilewright::attention::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
