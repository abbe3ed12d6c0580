#include "ops/elementwise/simd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

#include "backends/cpu/parallel.h"
#include "backends/cpu/targets.h"
#include "templates/elementwise/sample_draw.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/sample/simd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Lanes = std::array<float, kLanes>;
using Words = hn::Vec<hn::RebindToUnsigned<FloatTag>>;
constexpr hn::RebindToUnsigned<FloatTag> kWords;

HWY_INLINE Lanes lanes_of(Floats values) {
  Lanes lanes;
  store(values, lanes.data());
  return lanes;
}

HWY_INLINE Words scramble(Words z) {
  z = hn::Mul(hn::Xor(z, hn::ShiftRight<16>(z)), hn::Set(kWords, tw::Noise::kMultiplier1));
  z = hn::Mul(hn::Xor(z, hn::ShiftRight<15>(z)), hn::Set(kWords, tw::Noise::kMultiplier2));
  return hn::Xor(z, hn::ShiftRight<16>(z));
}

// Noise::uniform for the ids from `first`, but for its clamp. It only spares work: the winner is decided by the real
// one.
HWY_INLINE Floats nearly_uniform(const tw::Noise& noise, int first) {
  const Words keyed = hn::Xor(hn::Iota(kWords, first), hn::Set(kWords, noise.first_key()));
  const Words bits = scramble(hn::Add(scramble(keyed), hn::Set(kWords, noise.second_key())));
  return hn::Mul(hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::ShiftRight<1>(bits))), splat(0x1p-31F));
}

HWY_INLINE Floats weights(Floats logits, tw::Weighting weighting) {
  constexpr float kLn2 = 0.6931471805599453F;
  return exp(hn::Mul(hn::Sub(logits, splat(weighting.top)), splat(weighting.sharpness * kLn2)));
}

HWY_INLINE auto kept_by(tw::Cut cut, Floats logits) {
  return cut.inclusive ? hn::Ge(logits, splat(cut.logit)) : hn::Gt(logits, splat(cut.logit));
}

// The passes of sample_draw.h. Each skips the vectors that cannot matter, and looks at the few others lane by lane.
template <DType kType>
class VectorLogits {
 public:
  VectorLogits(const tw::SampleArgs& args, int64_t row) : logits_(args.logits.at<Element>(row)), vocab_(args.vocab) {}

  float at(int id) const { return hn::GetLane(from(id)); }
  float natural_log(float x) const { return std::log(x); }

  tw::Entrant largest() const {
    tw::Entrant leader{-kInfinity, 0};
    for (int first = 0; first < vocab_; first += kLanes) {
      const Floats logits = from(first);
      if (HWY_LIKELY(hn::AllFalse(kFloats, hn::Gt(logits, splat(leader.score))))) continue;
      const float top = max_of(logits);
      leader = {top, first + static_cast<int>(hn::FindFirstTrue(kFloats, hn::Eq(logits, splat(top))))};
    }
    return leader;
  }

  // Finds the key a byte at a time, from a histogram of the logits that agree with it so far.
  float kth_largest(int k) const {
    float floor = at_most_kth_largest(k);
    uint32_t prefix = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
      std::array<int, tw::kSampleBins> bins{};
      for (int first = 0; first < vocab_; first += kLanes) {
        const Floats logits = from(first);
        if (HWY_LIKELY(hn::AllFalse(kFloats, hn::Ge(logits, splat(floor))))) continue;
        for (const float logit : lanes_of(logits)) {
          const uint32_t key = tw::order_key(std::bit_cast<uint32_t>(logit)) >> shift;
          if (key >> 8 == prefix) ++bins[key & 0xff];
        }
      }
      int bin = tw::kSampleBins - 1;
      while (bin > 0 && bins[bin] < k) k -= bins[bin--];
      prefix = prefix << 8 | bin;
      // The bin of -inf starts at a NaN, which must not become the floor.
      const auto start_of_bin = std::bit_cast<float>(tw::bits_of_order_key(prefix << shift));
      if (start_of_bin > floor) floor = start_of_bin;
    }
    return std::bit_cast<float>(tw::bits_of_order_key(prefix));
  }

  float mass(tw::Cut cut, tw::Weighting weighting) const {
    // A long sum in FP32 would lose the small weights that follow a large one.
    constexpr int kStretch = 1024;
    double total = 0;
    for (int start = 0; start < vocab_; start += kStretch) {
      Floats sum = splat(0);
      for (int first = start; first < std::min(start + kStretch, vocab_); first += kLanes) {
        const Floats logits = from(first);
        const auto kept = kept_by(cut, logits);
        if (!hn::AllFalse(kFloats, kept)) sum = hn::Add(sum, hn::IfThenElseZero(kept, weights(logits, weighting)));
      }
      total += sum_of(sum);
    }
    return static_cast<float>(total);
  }

  int race(tw::Cut cut, tw::Weighting weighting, const tw::Noise& noise) const {
    tw::Entrant leader{0, 0};
    for (int first = 0; first < vocab_; first += kLanes) {
      const Floats logits = from(first);
      const auto kept = kept_by(cut, logits);
      if (hn::AllFalse(kFloats, kept)) continue;
      const Floats weight = hn::IfThenElseZero(kept, weights(logits, weighting));
      // A waiting time is longer than its u, so this finds every lane that could take the lead.
      const Floats needed = hn::Mul(nearly_uniform(noise, first), splat(leader.score));
      if (HWY_LIKELY(hn::AllFalse(kFloats, hn::Gt(weight, needed)))) continue;
      const Lanes lanes = lanes_of(weight);
      for (int lane = 0; lane < kLanes; ++lane) {
        const float score = lanes[lane] / -std::log1p(-noise.uniform(first + lane));
        if (score > leader.score) leader = {score, first + lane};
      }
    }
    return leader.id;
  }

 private:
  using Element = std::conditional_t<kType == DType::fp32, float, uint16_t>;

  // Lanes past the end are -inf.
  HWY_INLINE Floats from(int first) const {
    const int count = vocab_ - first;
    const Floats logits = load_first<kType>(logits_ + first, count);
    auto valid = hn::Eq(logits, logits);
    if (HWY_UNLIKELY(count < kLanes)) valid = hn::And(valid, hn::FirstN(kFloats, count));
    return hn::IfThenElse(valid, hn::Min(logits, splat(tw::kLargestFloat)), splat(-kInfinity));
  }

  // Deals the logits into groups. The k-th largest of the groups' maxima leaves few more than k logits above it.
  float at_most_kth_largest(int k) const {
    constexpr int kGroups = 1024;
    if (k > kGroups) return -kInfinity;
    std::array<float, kGroups> maxima;
    maxima.fill(-kInfinity);
    for (int first = 0; first < vocab_; first += kLanes) {
      float* group = &maxima[first % kGroups];
      store(hn::Max(load(group), from(first)), group);
    }
    std::nth_element(maxima.begin(), maxima.begin() + (k - 1), maxima.end(), std::greater());
    return maxima[k - 1];
  }

  const Element* logits_;
  int vocab_;
};

}  // namespace

tw::Draw draw_of(const tw::SampleArgs& args, DType type, int64_t row) {
  if (type == DType::bf16) return tw::draw_token(VectorLogits<DType::bf16>(args, row), args, row);
  if (type == DType::fp16) return tw::draw_token(VectorLogits<DType::fp16>(args, row), args, row);
  return tw::draw_token(VectorLogits<DType::fp32>(args, row), args, row);
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(draw_of);

void sample(const tw::SampleArgs& args, DType type, int threads) {
  parallel_tasks(threads, args.rows, int64_t{16} * args.rows * args.vocab, [&](int64_t row, int /*worker*/) {
    const tw::Draw draw = HWY_DYNAMIC_DISPATCH(draw_of)(args, type, row);
    args.tokens[row] = draw.token;
    args.logprobs[row] = draw.logprob;
  });
}

}  // namespace tilewright::cpu
#endif
