#pragma once

#include "templates/common/types.h"
#include "templates/elementwise/args.h"

// How a token is drawn, for host and device; each supplies the passes over a row of logits.
//
// A draw is a race. Token i waits for a time -ln(1 - u), where u is a hash of the seed, the position and i, and the
// largest ratio of weight to waiting time wins. That picks each token in proportion to its weight. No sum decides the
// winner, so devices differ only if the first two finish within a rounding error of each other.
namespace tw {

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
    return score > other.score || (score == other.score && id < other.id);
  }
};

struct Draw {
  int token;
  float logprob;
};

constexpr float kToBase2 = 1.4426950408889634F;
constexpr Cut possible_tokens() { return {-kLargestFloat, true}; }

// Top-p keeps a token if those above it hold less than p of the mass. If it drops the winner, it drops all that are no
// better, and the rest race again with the same times. That halves their mass on average, and needs no sort.
template <class Logits>
constexpr int race_within_top_p(const Logits& logits, Cut kept, float top_p, Weighting weighting, Noise noise) {
  float total = 0;
  for (Cut field = kept;;) {
    const int winner = logits.race(field, weighting, noise);
    field = {logits.at(winner), false};
    if (!(top_p < 1) || !field.keeps(weighting.top)) return winner;
    if (total == 0) total = logits.mass(kept, weighting);
    if (logits.mass(field, weighting) < top_p * total) return winner;
  }
}

// Logits is a row in which NaN reads as -inf and +inf as kLargestFloat. It has:
//
//   float at(int id)
//   Entrant largest()                       the lowest id among equals
//   float kth_largest(int k)
//   float mass(Cut, Weighting)              the sum of the weights
//   int race(Cut, Weighting, Noise)         the winner's id
//   float natural_log(float)
template <class Logits>
constexpr Draw draw_token(const Logits& logits, const SampleArgs& args, int64 row) {
  const Entrant best = logits.largest();
  if (!possible_tokens().keeps(best.score)) return {0, best.score};

  int token = best.id;
  if (const float temperature = args.temperatures[row]; temperature > 0) {
    // Within these limits no weight is 0 * inf.
    const Weighting weighting{best.score, min(max(kToBase2 / temperature, 1e-30F), 1e30F)};
    const int top_k = args.top_k[row];
    const Cut kept = top_k > 0 && top_k < args.vocab ? Cut{logits.kth_largest(top_k), true} : possible_tokens();
    token = race_within_top_p(logits, kept, args.top_p[row], weighting, Noise(args.seeds[row], args.positions[row]));
  }
  const float total = logits.mass(possible_tokens(), {best.score, kToBase2});
  return {token, logits.at(token) - best.score - logits.natural_log(total)};
}

}  // namespace tw
