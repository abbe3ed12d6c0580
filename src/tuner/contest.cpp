#include "tuner/contest.h"

#include <algorithm>

namespace tilewright::tuner {
namespace {

bool is_clear_win(const Estimate& ratio) { return ratio.median < kWorthwhileRatio && ratio.high < 1; }

// Only a close contest takes many pairs. One pair settles nothing, since an interruption can spoil it.
bool race_is_settled(const PairedTimes& times) {
  const int pairs = times.pairs();
  const Estimate ratio = times.ratio();
  constexpr double kBenefitOfDoubt = 0.12;
  if (pairs == 2) return ratio.low > 1 / kWorthwhileRatio;
  if (pairs > 2 && ratio.median > kWorthwhileRatio + kBenefitOfDoubt / pairs) return true;
  const bool is_rout = pairs >= 4 && ratio.high < 0.95;
  return is_rout || (pairs >= 7 && is_clear_win(ratio)) || pairs == kFewestSamples;
}

// Goes on while it looks like a win that noise still hides.
bool confirmation_is_settled(const PairedTimes& times) {
  if (times.pairs() % kFewestSamples != 0) return false;
  const Estimate ratio = times.ratio();
  return is_clear_win(ratio) || ratio.median >= kWorthwhileRatio || times.pairs() == 3 * kFewestSamples;
}

}  // namespace

double Contest::sample_holder() {
  holder_times_.push_back(trials_.sample_us(holder_));
  holder_sampled_at_ = clock_();
  glances_since_ = 0;
  return holder_times_.back();
}

double Contest::holder_us(size_t samples) const {
  return estimate({holder_times_.end() - std::min(samples, holder_times_.size()), holder_times_.end()}).median;
}

// Most challengers lose, so this takes the better of two samples, since a disturbance only ever adds time. The holder
// is timed just often enough to follow a machine whose speed drifts.
double Contest::glance(const Config& challenger) {
  constexpr size_t kRecentSamples = 3;
  constexpr int kGlancesPerSample = 2;
  constexpr double kStaleSeconds = 0.25;
  const double first_us = trials_.sample_us(challenger);
  if (++glances_since_ >= kGlancesPerSample || clock_() - holder_sampled_at_ > kStaleSeconds) sample_holder();
  while (holder_times_.size() < kRecentSamples) sample_holder();
  const double usual_us = holder_us(kRecentSamples);
  // Neither warming up nor an interruption explains that much, and a second look would be dear.
  constexpr double kLongestDisturbanceUs = 50e3;
  if (first_us > 2 * usual_us + kLongestDisturbanceUs) return first_us / usual_us;
  return std::min(first_us, trials_.sample_us(challenger)) / usual_us;
}

template <class Settled>
PairedTimes Contest::pair_until(const Config& challenger, const Settled& settled) {
  PairedTimes times([&] { return trials_.sample_us(challenger); }, [this] { return sample_holder(); });
  do {
    times.add_pair();
  } while (!settled(times));
  return times;
}

double Contest::challenge(const Config& challenger) {
  const double first_look = glance(challenger);
  if (first_look >= kWorthwhileRatio) return std::max(first_look, 1.0);
  // After all the pairs of a close race, the median decides. A wrong lead costs little, since `confirm` has the last
  // word.
  const double ratio = pair_until(challenger, race_is_settled).ratio().median;
  return ratio < kWorthwhileRatio ? ratio : std::max(ratio, 1.0);
}

Contest::Margin Contest::confirm(const Config& challenger) {
  const PairedTimes times = pair_until(challenger, confirmation_is_settled);
  return {times.ratio().median, times.baseline_us(), is_clear_win(times.ratio())};
}

}  // namespace tilewright::tuner
