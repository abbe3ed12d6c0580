// What the two forms of the simd kernel share: widening the cache, and turning products into masked scores.
#if defined(TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H
#undef TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H
#else
#define TILEWRIGHT_ATTENTION_SIMD_SCORES_INL_H
#endif

#include <limits>

#include "backends/cpu/tile-inl.h"
#include "ops/attention/simd_cache.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::attention::simd::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

static_assert(kRowUnit % kPanelWidth == 0 && kKeyUnit % kLanes == 0 && kKeyUnit % kTileRows == 0);

constexpr float kNoScore = -std::numeric_limits<float>::infinity();

// Pads with zeros to a whole vector.
template <DType kType>
HWY_INLINE void widen_head(const std::byte* from, int length, float* to) {
  int i = 0;
  for (; i + kLanes <= length; i += kLanes) store(load<kType>(from + i * size_of(kType)), to + i);
  if (i < length) store(load_first<kType>(from + i * size_of(kType), length - i), to + i);
}

inline void widen_query(const Block& block, int row, float* to) {
  const Tensor& q = block.job.call[kQ];
  const std::byte* from = q.address(block.token(row), block.head(row));
  with_type(q.dtype, [&](auto type) HWY_ATTR { widen_head<type()>(from, block.job.shape.head_dim, to); });
}

// Widens `keys` of k or v into consecutive rows of `to`.
inline void widen_keys(const Block& block, const Tensor& cache, KeyRange keys, float* to, int64_t stride) {
  const int length = static_cast<int>(cache.shape[3]);
  const std::byte* addresses[kKeyUnit];
  for (int first = keys.first; first < keys.end; first += kKeyUnit) {
    const int count = std::min(kKeyUnit, keys.end - first);
    locate_keys(block, cache, {first, first + count}, addresses);
    with_type(cache.dtype, [&](auto type) HWY_ATTR {
      for (int i = 0; i < count; ++i, to += stride) {
        if (addresses[i] != nullptr) {
          widen_head<type()>(addresses[i], length, to);
        } else {
          std::fill_n(to, round_up(length, kLanes), 0.0f);
        }
      }
    });
  }
}

// For each lane: its row's position, visible keys and ALiBi slope.
struct RowLanes {
  Ints position, first_key, end_key;
  Floats slope;
};

HWY_INLINE Floats scores_of(const Job& job, Floats products, Ints keys, const RowLanes& rows) {
  Floats scores = hn::Mul(products, splat(job.score_scale));
  if (const float cap = job.shape.softcap; cap != 0)
    scores = hn::Mul(tanh(hn::Mul(scores, splat(1 / cap))), splat(cap));
  if (job.shape.alibi) {
    scores = hn::NegMulAdd(rows.slope, hn::Abs(hn::ConvertTo(kFloats, hn::Sub(rows.position, keys))), scores);
  }
  const auto visible = hn::AndNot(hn::Lt(keys, rows.first_key), hn::Lt(keys, rows.end_key));
  return hn::IfThenElse(hn::RebindMask(kFloats, visible), scores, splat(kNoScore));
}

// A row with no visible key has a maximum of -inf; subtracting that would give NaN.
HWY_INLINE Floats finite_or_zero(Floats maxima) { return hn::IfThenZeroElse(hn::Eq(maxima, splat(kNoScore)), maxima); }

}  // namespace tilewright::attention::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
