#pragma once

#include "templates/elementwise/args.h"
#include "templates/elementwise/block_reduce.h"
#include "templates/elementwise/run.h"
#include "templates/elementwise/sample_draw.h"

namespace tw {

// The passes of sample_draw.h, each made by a whole block. All threads get the same results.
template <class T, int Align>
class BlockLogits {
 public:
  TW_DEVICE BlockLogits(const T* logits, int vocab) : logits_(logits), vocab_(vocab) {}

  TW_DEVICE float at(int id) const { return cleaned(to_float(logits_[id])); }
  TW_DEVICE float natural_log(float x) const { return log2_fast(x) * kLn2; }

  TW_DEVICE Entrant largest() const { return best_of_block(own_largest()); }

  // Finds the key a byte at a time, from a histogram of the logits that agree with it so far.
  TW_DEVICE float kth_largest(int k) const {
    // Every thread holds a logit at least this large. Leaving out the smaller ones spares most of the atomics.
    const float floor = k <= kBlockThreads ? -block_max(-own_largest().score) : -infinity();
    int* bins = reinterpret_cast<int*>(shared_memory() + kReductionBytes);
    uint32 prefix = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
      for (int bin = thread_index(); bin < kSampleBins; bin += kBlockThreads) bins[bin] = 0;
      block_barrier();
      for_each([&](int /*id*/, float logit) {
        const uint32 key = order_key(bits_of(logit)) >> shift;
        if (logit >= floor && key >> 8 == prefix) atomic_add(&bins[key & 0xff], 1);
      });
      block_barrier();
      Place place{kSampleBins - 1, k};
      if (thread_index() == 0) {
        while (place.bin > 0 && bins[place.bin] < place.rank) place.rank -= bins[place.bin--];
      }
      place = combine_waves(place, [](Place first, Place /*other*/) { return first; });
      prefix = prefix << 8 | place.bin;
      k = place.rank;
    }
    return float_from_bits(bits_of_order_key(prefix));
  }

  TW_DEVICE float mass(Cut cut, Weighting weighting) const {
    float sum = 0;
    for_each([&](int /*id*/, float logit) { sum += cut.keeps(logit) ? weight(logit, weighting) : 0.0F; });
    return block_sum(sum);
  }

  TW_DEVICE int race(Cut cut, Weighting weighting, Noise noise) const {
    Entrant leader{-1.0F, 0};
    for_each([&](int id, float logit) {
      if (!cut.keeps(logit)) return;
      const float score = weight(logit, weighting) / waiting_time(noise.uniform(id));
      if (score > leader.score) leader = {score, id};
    });
    return best_of_block(leader).id;
  }

 private:
  struct Place {
    int bin;
    int rank;  // among the logits of that bin, from 1
  };

  static TW_DEVICE float cleaned(float logit) { return is_nan(logit) ? -infinity() : float_min(logit, kLargestFloat); }

  static TW_DEVICE float weight(float logit, Weighting weighting) {
    return exp2_fast((logit - weighting.top) * weighting.sharpness);
  }

  // -ln(1 - u). Races are won by short times, where log2_fast has few correct digits, so those use the series.
  static TW_DEVICE float waiting_time(float u) {
    if (u >= 0.0625F) return -kLn2 * log2_fast(1.0F - u);
    return u * (1.0F + u * (1.0F / 2 + u * (1.0F / 3 + u * (1.0F / 4 + u * (1.0F / 5)))));
  }

  static TW_DEVICE Entrant best_of_block(Entrant own) {
    const auto better = [](Entrant a, Entrant b) { return b.beats(a) ? b : a; };
    TW_UNROLL
    for (int mask = 1; mask < kWaveSize; mask *= 2) {
      const float score = shuffle_xor(own.score, mask);
      own = better(own, {score, static_cast<int>(shuffle_xor(static_cast<uint32>(own.id), mask))});
    }
    return combine_waves(own, better);
  }

  TW_DEVICE Entrant own_largest() const {
    Entrant leader{-infinity(), 0};
    for_each([&](int id, float logit) {
      if (logit > leader.score) leader = {logit, id};
    });
    return leader;
  }

  // Calls `visit(id, logit)` for this thread's tokens, in ascending order.
  template <class Visit>
  TW_DEVICE void for_each(const Visit& visit) const {
    for_row_runs(vocab_, [&](int first, int count) {
      const Run<float> run = load_floats<Align>(logits_ + first, count);
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) {
        if (i < count) visit(first + i, cleaned(run[i]));
      }
    });
  }

  const T* logits_;
  int vocab_;
};

// A block takes a row.
template <class Spec>
struct Sample {
  using Args = SampleArgs;
  using T = typename Spec::T;

  static TW_DEVICE void run(const Args& args) {
    for_block_items(args.rows, [&](int64 row) {
      const Draw draw = draw_token(BlockLogits<T, Spec::kAlign>(args.logits.at<T>(row), args.vocab), args, row);
      if (thread_index() != 0) return;
      args.tokens[row] = draw.token;
      args.logprobs[row] = draw.logprob;
    });
  }
};

}  // namespace tw
