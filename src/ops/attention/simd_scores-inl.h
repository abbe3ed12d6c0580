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

// Some keys of k or of v.
struct CachePart {
  const Tensor& cache;
  KeyRange keys;
};

// Widens `part` into consecutive rows of `to`. One head's keys lie scattered, which the hardware cannot predict, so for
// each of them this fetches one of `next`.
inline void widen_part(const Block& block, CachePart part, CachePart next, float* to, int64_t stride) {
  const int length = static_cast<int>(part.cache.shape[3]);
  const int64_t next_bytes = next.cache.shape[3] * size_of(next.cache.dtype);
  for (int done = 0; part.keys.first + done < part.keys.end; done += kKeyUnit) {
    const auto batch_of = [&](KeyRange keys) { return keys.within({keys.first + done, keys.first + done + kKeyUnit}); };
    const KeyRange batch = batch_of(part.keys);
    const std::byte* addresses[kKeyUnit];
    const std::byte* upcoming[kKeyUnit] = {};
    locate_keys(block, part.cache, batch, addresses);
    locate_keys(block, next.cache, batch_of(next.keys), upcoming);
    with_type(part.cache.dtype, [&](auto type) HWY_ATTR {
      for (int i = 0; i < batch.end - batch.first; ++i) {
        for (int64_t at = 0; upcoming[i] != nullptr && at < next_bytes; at += cpu::Scratch::kLineBytes) {
          __builtin_prefetch(upcoming[i] + at, 0, 2);
        }
        if (addresses[i] != nullptr) {
          widen_head<type()>(addresses[i], length, to + (done + i) * stride);
        } else {
          std::fill_n(to + (done + i) * stride, round_up(length, kLanes), 0.0f);
        }
      }
    });
  }
}

// For one tile of the keys `all`: widens its keys into `to`, calls weigh(), replaces them with its values and calls
// accumulate().
template <class Weigh, class Accumulate>
HWY_INLINE void pass_tile(const Block& block, KeyRange all, KeyRange tile, float* to, int64_t stride,
                          const Weigh& weigh, const Accumulate& accumulate) {
  const Job& job = block.job;
  const CachePart keys{job.call[kK], tile}, next{job.call[kK], all.within({tile.end, tile.end + job.tile_keys})};
  const CachePart values{job.call[job.shape.v_in_k ? kK : kV], tile};
  widen_part(block, keys, job.shape.v_in_k ? next : values, to, stride);
  weigh();
  if (!job.shape.v_in_k) widen_part(block, values, next, to, stride);
  accumulate();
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
