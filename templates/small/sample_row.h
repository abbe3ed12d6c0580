#pragma once

#include "templates/common/numeric.h"
#include "templates/common/wave.h"
#include "templates/small/block_reduce.h"
#include "templates/small/run.h"
#include "templates/small/sample_args.h"
#include "templates/small/sample_draw.h"
#include "templates/small/sample_run.h"

namespace tw::sample {

TW_DEVICE SampleShared& sample_shared() { return *reinterpret_cast<SampleShared*>(shared_memory()); }

// One wave finds the bin that holds the `rank`-th largest key. Each lane takes a run of bins, from the highest down.
TW_DEVICE void find_bin(SampleShared& shared, int rank) {
  constexpr int kOwnBins = kSampleBins / kWaveSize;
  int bin = kSampleBins - 1 - lane_index() * kOwnBins;
  int own = 0;
  TW_UNROLL
  for (int i = 0; i < kOwnBins; ++i) own += shared.bins[bin - i];
  uint32 total = own;
  TW_UNROLL
  for (int mask = 1; mask < kWaveSize; mask *= 2) {
    const uint32 other = shuffle_xor(total, mask);
    if ((lane_index() & mask) != 0) rank -= static_cast<int>(other);
    total += other;
  }
  if (rank < 1 || rank > own) return;
  while (shared.bins[bin] < rank) rank -= shared.bins[bin--];
  shared.bin = bin;
  shared.rank_in_bin = rank;
}

// The k-th largest of the block's values, of which k or more reach `floor`. `offer(floor, take)` passes this thread's
// to `take`, and may leave out those below the floor. The key is found a byte at a time, from a histogram of the values
// that agree with it so far.
template <class Offer>
TW_DEVICE float kth_of_block(int k, float floor, const Offer& offer) {
  SampleShared& shared = sample_shared();
  uint32 prefix = 0;
  TW_ROLLED
  for (int shift = 24; shift >= 0; shift -= 8) {
    for (int bin = thread_index(); bin < kSampleBins; bin += kBlockThreads) shared.bins[bin] = 0;
    block_barrier();
    offer(floor, [&](float value) {
      const uint32 key = order_key(bits_of(value)) >> shift;
      if (value >= floor && key >> 8 == prefix) atomic_add(&shared.bins[key & 0xff], 1);
    });
    block_barrier();
    if (wave_index() == 0) find_bin(shared, k);
    block_barrier();
    prefix = prefix << 8 | shared.bin;
    k = shared.rank_in_bin;
    // The bin of -inf starts at a NaN, which must not become the floor.
    const float start_of_bin = float_from_bits(bits_of_order_key(prefix << shift));
    if (start_of_bin > floor) floor = start_of_bin;
  }
  return float_from_bits(bits_of_order_key(prefix));
}

// The passes of sample_draw.h, each made by a whole block. All threads get the same results. Given the summaries of
// sample_chunks.h, a pass reads only the chunks that reach its cut, and none if it is over the whole row.
template <class T, int Align>
class BlockLogits {
 public:
  TW_DEVICE BlockLogits(const Args& args, int64 row, Summarised logits_as)
      : logits_(args.logits.at<T>(row)),
        vocab_(args.vocab),
        chunks_(args.chunks()),
        adjustment_(logits_as == Summarised::to_draw ? args.adjustment(row) : Adjustment{}),
        summaries_(args.summaries_of(row, logits_as)),
        has_sums_(summaries_ != nullptr && (logits_as == Summarised::as_given || args.races_whole_row(row))),
        own_top_(find_own_top()) {}

  TW_DEVICE const Adjustment& adjustment() const { return adjustment_; }
  TW_DEVICE float natural_log(float x) const { return log2_fast(x) * kLn2; }
  TW_DEVICE float top() const { return block_max(own_top_); }

  TW_DEVICE float at(int id) const {
    if (id < 0 || id >= vocab_) return -infinity();
    if (adjustment_.mask != nullptr && (adjustment_.allowed_from(id) & 1) == 0) return -infinity();
    const float logit = cleaned(to_float(logits_[id]));
    if (!adjustment_.has_tables()) return logit;
    return adjusted(logit, adjustment_.biases[id], adjustment_.counts[id], adjustment_);
  }

  // -1 if no id from `min_id` on has it.
  TW_DEVICE int first_with(float wanted, int min_id = 0) const {
    Entrant first{0, -1};
    for_each(wanted, [&](int id, float logit) {
      if (logit == wanted && id >= min_id && first.id < 0) first = {1, id};
    });
    return best_of_block(first).id;
  }

  TW_DEVICE float kth_largest(int k) const {
    // The threads' tops are so many different logits, and few others lie among the best k of them.
    const auto offer_top = [&](float /*floor*/, const auto& take) { take(own_top_); };
    const float floor = k <= kBlockThreads ? kth_of_block(k, -infinity(), offer_top) : -infinity();
    return kth_of_block(k, floor, [&](float threshold, const auto& take) {
      for_each(threshold, [&](int /*id*/, float logit) { take(logit); });
    });
  }

  TW_DEVICE float mass(Cut cut, Weighting weighting) const {
    float sum = 0;
    if (is_summed(cut)) {
      for_summaries([&](ChunkSummary chunk) { sum += chunk.mass * weight(chunk.top, weighting); });
    } else {
      for_each(cut.logit, [&](int /*id*/, float logit) { sum += cut.keeps(logit) ? weight(logit, weighting) : 0.0F; });
    }
    return block_sum(sum);
  }

  TW_DEVICE int race(Cut cut, Weighting weighting, Noise noise) const {
    Entrant leader{0, 0};
    const auto enter = [&](float score, int id) {
      if (score > leader.score) leader = {score, id};
    };
    if (is_summed(cut)) {
      for_summaries([&](ChunkSummary chunk) { enter(chunk.score * weight(chunk.top, weighting), chunk.winner); });
    } else {
      for_each(cut.logit, [&](int id, float logit) {
        if (cut.keeps(logit)) enter(race_score(weight(logit, weighting), noise, id), id);
      });
    }
    return best_of_block(leader).id;
  }

  // Calls `visit(id, logit)` for this thread's tokens, in ascending order. It may leave out those below `floor`, and
  // add some of -inf past the end. Every thread must call it.
  template <class Visit>
  TW_DEVICE void for_each(float floor, const Visit& visit) const {
    for (int round = 0; round < chunks_; round += kBlockThreads) {
      const int first_chunk = round + thread_index() / kChunkLanes;
      for (uint32 wanted = chunks_reaching(floor, first_chunk); wanted != 0; wanted &= wanted - 1) {
        const int chunk = first_chunk + lowest_bit(wanted) * kChunksAtOnce;
        const int first = chunk * kChunkValues + thread_index() % kChunkLanes * kRunLength;
        Run<float> logits = load_logits<Align>(logits_ + first, vocab_ - first);
        if (adjustment_.applies()) adjust<Align>(logits, first, vocab_ - first, adjustment_);
        TW_UNROLL
        for (int i = 0; i < kRunLength; ++i) visit(first + i, logits[i]);
      }
    }
  }

 private:
  static constexpr int kChunksAtOnce = kBlockThreads / kChunkLanes;

  static TW_DEVICE int lowest_bit(uint32 bits) {
    return static_cast<int>(bits_of(static_cast<float>(bits & (0U - bits))) >> 23) - 127;
  }

  static TW_DEVICE Entrant best_of_block(Entrant own) {
    return combine_waves(best_of_lanes<kWaveSize>(own), [](Entrant a, Entrant b) { return better_of(a, b); });
  }

  TW_DEVICE bool is_summed(Cut cut) const { return has_sums_ && cut.keeps(-kLargestFloat); }

  // Bit i is for chunk `first_chunk + i * kChunksAtOnce`. Each of a chunk's lanes looks up one of them.
  TW_DEVICE uint32 chunks_reaching(float floor, int first_chunk) const {
    const int lane = thread_index() % kChunkLanes;
    const int chunk = first_chunk + lane * kChunksAtOnce;
    const bool reaches = chunk < chunks_ && (summaries_ == nullptr || summaries_[chunk].top >= floor);
    uint32 bits = reaches ? 1U << lane : 0;
    TW_UNROLL
    for (int mask = 1; mask < kChunkLanes; mask *= 2) bits |= shuffle_xor(bits, mask);
    return bits;
  }

  template <class Visit>
  TW_DEVICE void for_summaries(const Visit& visit) const {
    for (int chunk = thread_index(); chunk < chunks_; chunk += kBlockThreads) visit(summaries_[chunk]);
  }

  TW_DEVICE float find_own_top() const {
    float top = -infinity();
    if (summaries_ != nullptr) {
      for_summaries([&](ChunkSummary chunk) { top = float_max(top, chunk.top); });
    } else {
      for_each(-infinity(), [&](int /*id*/, float logit) { top = float_max(top, logit); });
    }
    return top;
  }

  const T* logits_;
  int vocab_, chunks_;
  Adjustment adjustment_;
  const ChunkSummary* summaries_;
  bool has_sums_;
  float own_top_;
};

}  // namespace tw::sample
