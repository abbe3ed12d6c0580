#pragma once

#include "templates/common/types.h"
#include "templates/small/sample_args.h"

// How a token is drawn, for host and device; each supplies the passes over a row of logits.
//
// A draw is a race. Token i waits for a time -ln(1 - u), where u is a hash of the seed, the position and i, and the
// largest ratio of weight to waiting time wins. That picks each token in proportion to its weight. No sum decides the
// winner, so devices differ only if the first two finish within a rounding error of each other.
namespace tw::sample {

constexpr float kLargestFloat = 0x1.fffffep127F;

// Turns a token's id into its u: key, scramble, key again, scramble, and keep 31 bits.
class Noise {
 public:
  static constexpr uint32 kMultiplier1 = 0x7feb352dU;
  static constexpr uint32 kMultiplier2 = 0x846ca68bU;
  static constexpr float kBelowOne = 0x1.fffffep-1F;

  constexpr Noise(int64 seed, int position) : keys_(mix(mix(seed) + static_cast<uint32>(position))) {}

  constexpr uint32 first_key() const { return static_cast<uint32>(keys_); }
  constexpr uint32 second_key() const { return static_cast<uint32>(keys_ >> 32); }

  // Strictly between 0 and 1.
  constexpr float uniform(int id) const {
    const uint32 bits = scramble(scramble(static_cast<uint32>(id) ^ first_key()) + second_key());
    return min(static_cast<float>(static_cast<int32>(bits >> 1 | 1)) * 0x1p-31F, float{kBelowOne});
  }

 private:
  // The output function of SplitMix64.
  static constexpr uint64 mix(uint64 z) {
    z += 0x9e3779b97f4a7c15ULL;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
    z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
    return z ^ z >> 31;
  }

  // The shifts and multipliers are those of Chris Wellons's lowbias32.
  static constexpr uint32 scramble(uint32 z) {
    z = (z ^ z >> 16) * kMultiplier1;
    z = (z ^ z >> 15) * kMultiplier2;
    return z ^ z >> 16;
  }

  uint64 keys_;
};

// Orders the bits of floats as unsigned numbers, and back.
constexpr uint32 order_key(uint32 bits) { return bits >> 31 != 0 ? ~bits : bits | 0x80000000U; }
constexpr uint32 bits_of_order_key(uint32 key) { return key >> 31 != 0 ? key & 0x7fffffffU : ~key; }

// The tokens whose logits are above `logit`, or not below it.
struct Cut {
  float logit;
  bool inclusive;

  constexpr bool keeps(float other) const { return other > logit || (inclusive && other == logit); }
};

// A token's weight is 2^((logit - top) * sharpness).
struct Weighting {
  float top;
  float sharpness;
};

struct Entrant {
  float score;
  int id;

  constexpr bool beats(const Entrant& other) const {
    return score == other.score ? id < other.id : score > other.score;
  }
};

constexpr Cut possible_tokens() { return {-kLargestFloat, true}; }

// Turns a row's logits into log-probabilities.
struct LogSoftmax {
  float top;
  float log_total;

  constexpr float operator()(float logit) const { return possible_tokens().keeps(top) ? logit - top - log_total : top; }
};

// Below, Logits is a row in which NaN reads as -inf and +inf as kLargestFloat. It has:
//
//   float at(int id)                        -inf outside the row
//   float top()
//   int first_with(float logit)             the lowest id
//   float kth_largest(int k)
//   float mass(Cut, Weighting)              the sum of the weights
//   int race(Cut, Weighting, Noise)         the winner's id
//   float natural_log(float)

template <class Logits>
constexpr LogSoftmax log_softmax_of(const Logits& logits) {
  const float top = logits.top();
  if (!possible_tokens().keeps(top)) return {top, 0};
  return {top, logits.natural_log(logits.mass(possible_tokens(), {top, kToBase2}))};
}

// Top-p keeps a token if those above it hold less than p of the mass that top-k `kept`. If it drops the winner, it
// drops all that are no better, and the rest race again with the same times. That halves their mass on average, and
// needs no sort.
template <class Logits>
constexpr int race_within_top_p(const Logits& logits, Cut kept, Cut field, float top_p, Weighting weighting,
                                Noise noise) {
  float total = 0;
  for (;;) {
    const int winner = logits.race(field, weighting, noise);
    if (!(top_p < 1)) return winner;
    field = {logits.at(winner), false};
    if (!field.keeps(weighting.top)) return winner;
    if (total == 0) total = logits.mass(kept, weighting);
    if (logits.mass(field, weighting) < top_p * total) return winner;
  }
}

// `top` is the largest of `logits`, which have had their biases and penalties.
template <class Logits>
constexpr int draw_token(const Logits& logits, float top, const Args& args, int64 row) {
  if (!possible_tokens().keeps(top)) return 0;
  if (args.is_greedy(row)) return logits.first_with(top);

  const Weighting weighting{top, args.sharpness(row)};
  Cut kept = possible_tokens();
  if (args.has_top_k(row)) kept.logit = max(kept.logit, logits.kth_largest(args.top_k[row]));
  Cut field = kept;
  if (const float min_p = args.min_p == nullptr ? 0 : args.min_p[row]; min_p > 0) {
    const float below_top = min(logits.natural_log(min_p), 0.0F) * kToBase2 / weighting.sharpness;
    field.logit = max(field.logit, top + below_top);
  }
  return race_within_top_p(logits, kept, field, args.top_p[row], weighting,
                           Noise(args.seeds[row], args.positions[row]));
}

}  // namespace tw::sample
