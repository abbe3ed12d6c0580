#include "ops/small/sample/simd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <span>

#include "backends/cpu/parallel.h"
#include "templates/small/sample_draw.h"

#define HWY_TARGET_INCLUDE "ops/small/sample/simd.cpp"
#include "backends/cpu/foreach_target.h"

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
  z = hn::Mul(hn::Xor(z, hn::ShiftRight<16>(z)), hn::Set(kWords, tw::sample::Noise::kMultiplier1));
  z = hn::Mul(hn::Xor(z, hn::ShiftRight<15>(z)), hn::Set(kWords, tw::sample::Noise::kMultiplier2));
  return hn::Xor(z, hn::ShiftRight<16>(z));
}

// Noise::uniform for the ids from `first`, but for its clamp. It only spares work: the winner is decided by the real
// one.
HWY_INLINE Floats nearly_uniform(const tw::sample::Noise& noise, int first) {
  const Words keyed = hn::Xor(hn::Iota(kWords, first), hn::Set(kWords, noise.first_key()));
  const Words bits = scramble(hn::Add(scramble(keyed), hn::Set(kWords, noise.second_key())));
  return hn::Mul(hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::ShiftRight<1>(bits))), splat(0x1p-31F));
}

HWY_INLINE Floats weights(Floats logits, tw::sample::Weighting weighting) {
  constexpr float kLn2 = 0.6931471805599453F;
  return exp(hn::Mul(hn::Sub(logits, splat(weighting.top)), splat(weighting.sharpness * kLn2)));
}

HWY_INLINE Floats cleaned(Floats logits) {
  return hn::IfThenElse(hn::Eq(logits, logits), hn::Min(logits, splat(tw::sample::kLargestFloat)), splat(-kInfinity));
}

HWY_INLINE auto kept_by(tw::sample::Cut cut, Floats logits) {
  return cut.inclusive ? hn::Ge(logits, splat(cut.logit)) : hn::Gt(logits, splat(cut.logit));
}

// The passes of sample_draw.h. Each skips the vectors that cannot matter, and looks at the few others lane by lane.
template <DType kType, bool kAdjusted = false>
class VectorLogits {
 public:
  VectorLogits(const tw::sample::Args& args, int64_t row, const tw::sample::Adjustment& adjustment = {})
      : logits_(args.logits.at<Element>(row)), vocab_(args.vocab), adjustment_(adjustment) {}

  float at(int id) const { return id >= 0 && id < vocab_ ? hn::GetLane(from(id)) : -kInfinity; }
  float natural_log(float x) const { return std::log(x); }

  float top() const {
    Floats tops = splat(-kInfinity);
    for (int first = 0; first < vocab_; first += kLanes) tops = hn::Max(tops, from(first));
    return max_of(tops);
  }

  int first_with(float logit) const {
    for (int first = 0; first < vocab_; first += kLanes) {
      const intptr_t lane = hn::FindFirstTrue(kFloats, hn::Eq(from(first), splat(logit)));
      if (HWY_UNLIKELY(lane >= 0)) return first + static_cast<int>(lane);
    }
    return 0;
  }

  // Sorts the largest logits into `leaders`, which start as -inf.
  void rank(std::span<tw::sample::Entrant> leaders) const {
    for (int first = 0; first < vocab_; first += kLanes) {
      const Floats logits = from(first);
      if (HWY_LIKELY(hn::AllFalse(kFloats, hn::Gt(logits, splat(leaders.back().score))))) continue;
      int id = first;
      for (const float logit : lanes_of(logits)) {
        const auto place = std::ranges::upper_bound(leaders, logit, std::greater(), &tw::sample::Entrant::score);
        if (place != leaders.end()) {
          std::shift_right(place, leaders.end(), 1);
          *place = {logit, id};
        }
        ++id;
      }
    }
  }

  // Finds the key a byte at a time, from a histogram of the logits that agree with it so far.
  float kth_largest(int k) const {
    float floor = at_most_kth_largest(k);
    uint32_t prefix = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
      std::array<int, tw::sample::kSampleBins> bins{};
      for (int first = 0; first < vocab_; first += kLanes) {
        const Floats logits = from(first);
        if (HWY_LIKELY(hn::AllFalse(kFloats, hn::Ge(logits, splat(floor))))) continue;
        for (const float logit : lanes_of(logits)) {
          const uint32_t key = tw::sample::order_key(std::bit_cast<uint32_t>(logit)) >> shift;
          if (key >> 8 == prefix) ++bins[key & 0xff];
        }
      }
      int bin = tw::sample::kSampleBins - 1;
      while (bin > 0 && bins[bin] < k) k -= bins[bin--];
      prefix = prefix << 8 | bin;
      // The bin of -inf starts at a NaN, which must not become the floor.
      const auto start_of_bin = std::bit_cast<float>(tw::sample::bits_of_order_key(prefix << shift));
      if (start_of_bin > floor) floor = start_of_bin;
    }
    return std::bit_cast<float>(tw::sample::bits_of_order_key(prefix));
  }

  float mass(tw::sample::Cut cut, tw::sample::Weighting weighting) const {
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

  int race(tw::sample::Cut cut, tw::sample::Weighting weighting, const tw::sample::Noise& noise) const {
    tw::sample::Entrant leader{0, 0};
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
    Floats logits = cleaned(load_first<kType>(logits_ + first, count));
    if constexpr (kAdjusted) logits = adjusted(logits, first, count);
    return HWY_LIKELY(count >= kLanes) ? logits : hn::IfThenElse(hn::FirstN(kFloats, count), logits, splat(-kInfinity));
  }

  // Only `at` starts within a vector, and it needs the first lane alone.
  HWY_INLINE Floats masked(Floats logits, int first) const {
    static_assert(tw::sample::kMaskBits % kLanes == 0);
    const Words lane_bits = hn::Shl(hn::Set(kWords, 1), hn::Iota(kWords, 0));
    const auto allowed = hn::TestBit(hn::Set(kWords, adjustment_.allowed_from(first)), lane_bits);
    return hn::IfThenElse(hn::RebindMask(kFloats, allowed), logits, splat(-kInfinity));
  }

  // The steps of `adjust` in sample_run.h.
  HWY_INLINE Floats adjusted(Floats logits, int first, int count) const {
    if (adjustment_.mask != nullptr) logits = masked(logits, first);
    if (!adjustment_.has_tables()) return logits;
    logits = hn::Add(logits, load_first<DType::fp32>(adjustment_.biases + first, count));
    const auto counts = hn::BitCast(kInts, load_first<DType::fp32>(adjustment_.counts + first, count));
    const auto unseen = hn::RebindMask(kFloats, hn::Eq(counts, hn::Zero(kInts)));
    if (hn::AllTrue(kFloats, unseen)) return cleaned(logits);
    const Floats factor =
        hn::IfThenElse(hn::Gt(logits, splat(0)), splat(adjustment_.inverse_repetition), splat(adjustment_.repetition));
    logits = cleaned(hn::IfThenElse(unseen, logits, hn::Mul(logits, factor)));
    const Floats times = hn::ConvertTo(kFloats, counts);
    const Floats penalty = hn::Add(cleaned(hn::Mul(times, splat(adjustment_.frequency))), splat(adjustment_.presence));
    return cleaned(hn::Sub(logits, hn::IfThenElseZero(hn::Gt(times, splat(0)), penalty)));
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
  tw::sample::Adjustment adjustment_;
};

template <DType kType>
void list_top(const VectorLogits<kType>& logits, tw::sample::LogSoftmax log_softmax, const tw::sample::Args& args,
              int64_t row) {
  std::array<tw::sample::Entrant, tw::sample::kMaxTopTokens> leaders;
  leaders.fill({-kInfinity, -1});
  if (const int count = args.top_count(row); count > 0) logits.rank(std::span(leaders).first(count));
  for (int i = 0; i < args.top; ++i) args.set_top(row, i, leaders[i].id, log_softmax(leaders[i].score));
}

template <DType kType>
void sample_row_of(const tw::sample::Args& args, int64_t row) {
  const VectorLogits<kType> given(args, row);
  const tw::sample::LogSoftmax log_softmax = tw::sample::log_softmax_of(given);
  if (const tw::sample::Adjustment adjustment = args.adjustment(row); adjustment.applies()) {
    const VectorLogits<kType, true> logits(args, row, adjustment);
    args.tokens[row] = tw::sample::draw_token(logits, logits.top(), args, row);
    adjustment.count(args.tokens[row]);
  } else if (args.draws()) {
    args.tokens[row] = tw::sample::draw_token(given, log_softmax.top, args, row);
  }
  args.logprobs[row] = log_softmax(given.at(args.tokens[row]));
  list_top(given, log_softmax, args, row);
}

}  // namespace

void sample_row(const tw::sample::Args& args, DType type, int64_t row) {
  if (type == DType::bf16) return sample_row_of<DType::bf16>(args, row);
  if (type == DType::fp16) return sample_row_of<DType::fp16>(args, row);
  sample_row_of<DType::fp32>(args, row);
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(sample_row);

void sample(const tw::sample::Args& args, DType type, int threads) {
  parallel_tasks(threads, args.rows, int64_t{16} * args.rows * args.vocab,
                 [&](int64_t row, int /*worker*/) { HWY_DYNAMIC_DISPATCH(sample_row)(args, type, row); });
}

}  // namespace tilewright::cpu
#endif
