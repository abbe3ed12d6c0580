#pragma once

#include "templates/common/numeric.h"
#include "templates/common/wave.h"
#include "templates/small/run.h"
#include "templates/small/sample_args.h"
#include "templates/small/sample_draw.h"

// What both kernels of `sample` do with a thread's run of logits.
namespace tw::sample {

// Of both kernels.
template <class Given>
struct Spec {
  using T = typename Given::T;
  static constexpr int kAlign = Given::kAlign;
  static_assert(kIsHalf<T> || kSame<T, float>);
  static_assert(kIsAlignment<kAlign, T>);
};

// float_max skips a NaN.
TW_DEVICE float cleaned(float logit) { return float_min(float_max(logit, -infinity()), kLargestFloat); }

// Every pass must get the same bits. A product is cleaned before it is added, so that no compiler can fuse the two in
// one pass and not in another.
TW_DEVICE float adjusted(float logit, float bias, int count, const Adjustment& adjustment) {
  logit += bias;
  const float factor = logit > 0 ? adjustment.inverse_repetition : adjustment.repetition;
  const float penalty = cleaned(static_cast<float>(count) * adjustment.frequency) + adjustment.presence;
  return cleaned(cleaned(logit * (count != 0 ? factor : 1.0F)) - (count > 0 ? penalty : 0.0F));
}

// Logits that don't exist are -inf.
template <int Align, class T>
TW_DEVICE Run<float> load_logits(const T* from, int count) {
  Run<float> logits = load_floats<Align>(from, count);
  TW_UNROLL
  for (int i = 0; i < kRunLength; ++i) logits[i] = i < count ? cleaned(logits[i]) : -infinity();
  return logits;
}

template <int Align>
TW_DEVICE void adjust(Run<float>& logits, int first, int count, const Adjustment& adjustment) {
  if (adjustment.mask != nullptr && count > 0) {
    static_assert(kMaskBits % kRunLength == 0);
    const uint32 allowed = adjustment.allowed_from(first);
    TW_UNROLL
    for (int i = 0; i < kRunLength; ++i) logits[i] = (allowed >> i & 1) != 0 ? logits[i] : -infinity();
  }
  if (!adjustment.has_tables()) return;
  const Run<float> biases = load_run<Align>(adjustment.biases + first, count);
  const Run<float> counts = load_run<Align>(reinterpret_cast<const float*>(adjustment.counts + first), count);
  TW_UNROLL
  for (int i = 0; i < kRunLength; ++i) {
    logits[i] = adjusted(logits[i], biases[i], static_cast<int>(bits_of(counts[i])), adjustment);
  }
}

TW_DEVICE float weight(float logit, Weighting weighting) {
  return exp2_fast((logit - weighting.top) * weighting.sharpness);
}

// -ln(1 - u). Races are won by short times, where log2_fast has few correct digits, so those use the series.
TW_DEVICE float waiting_time(float u) {
  const float series = u * (1.0F + u * (1.0F / 2 + u * (1.0F / 3 + u * (1.0F / 4 + u * (1.0F / 5)))));
  return u >= 0.0625F ? -kLn2 * log2_fast(1.0F - u) : series;
}

TW_DEVICE float race_score(float own_weight, Noise noise, int id) {
  // A division would put a branch in each score's way.
  const float root = rsqrt_fast(waiting_time(noise.uniform(id)));
  return own_weight * root * root;
}

TW_DEVICE Entrant better_of(Entrant a, Entrant b) { return b.beats(a) ? b : a; }

template <int Lanes>
TW_DEVICE Entrant best_of_lanes(Entrant own) {
  TW_UNROLL
  for (int mask = 1; mask < Lanes; mask *= 2) {
    const float score = shuffle_xor(own.score, mask);
    own = better_of(own, {score, static_cast<int>(shuffle_xor(static_cast<uint32>(own.id), mask))});
  }
  return own;
}

}  // namespace tw::sample
