#include "tuner/comparison.h"

#include <algorithm>

namespace tilewright::tuner {
namespace {

constexpr size_t kRecentSamples = 3;
constexpr int kLongestRace = 11;

bool is_clear_win(const Estimate& ratio) { return ratio.median < kWorthwhileRatio && ratio.high < 1; }

// The fewer the pairs, the more benefit of the doubt a candidate gets. Under many disturbances the best times settle
// long before the median does, and `best_ratio` compares those.
bool has_lost(const PairedTimes& times, double best_ratio) {
  const int pairs = times.pairs();
  if (best_ratio > kWorthwhileRatio + 0.04 / pairs) return true;
  return pairs > 2 && best_ratio > 0.95 && times.ratio().median > kWorthwhileRatio + 0.12 / pairs;
}

// The wider the margin, the fewer pairs it takes.
bool has_won(const PairedTimes& times, double best_ratio) {
  const int pairs = times.pairs();
  const Estimate ratio = times.ratio();
  if (pairs >= 2 && std::max(ratio.high, best_ratio) < 0.92) return true;
  if (pairs >= 3 && std::max(ratio.high, best_ratio) < 0.97) return true;
  return pairs >= 5 && (is_clear_win(ratio) || std::max(ratio.median, best_ratio) < 0.95);
}

// Gives up early on a finalist that shows no gain, and goes on while it looks like a win that noise still hides.
bool confirmation_is_settled(const PairedTimes& times) {
  const Estimate ratio = times.ratio();
  if (times.pairs() >= 5 && ratio.median > kWorthwhileRatio + 0.1 / times.pairs()) return true;
  if (times.pairs() % kMinSamples != 0) return false;
  return is_clear_win(ratio) || ratio.median >= kWorthwhileRatio || times.pairs() == 3 * kMinSamples;
}

}  // namespace

double Comparison::sample_baseline() {
  baseline_times_.push_back(trials_.sample_us(baseline_));
  baseline_sampled_at_ = clock_();
  screened_since_ = 0;
  return baseline_times_.back();
}

double Comparison::baseline_us(size_t samples) const {
  return estimate({baseline_times_.end() - std::min(samples, baseline_times_.size()), baseline_times_.end()}).median;
}

// Most candidates lose, so this takes the better of two samples, since a disturbance only ever adds time. The baseline
// is timed just often enough to follow a machine whose speed drifts.
double Comparison::screen_us(const Config& candidate) {
  constexpr int kScreenedPerSample = 2;
  constexpr double kStaleSeconds = 0.25;
  const double first_us = trials_.sample_us(candidate);
  if (++screened_since_ >= kScreenedPerSample || clock_() - baseline_sampled_at_ > kStaleSeconds) sample_baseline();
  while (baseline_times_.size() < kRecentSamples) sample_baseline();
  const double usual_us = baseline_us(kRecentSamples);
  // Neither warming up nor an interruption explains that much, and a second look would be dear.
  constexpr double kLongestDisturbanceUs = 50e3;
  if (first_us > 2 * usual_us + kLongestDisturbanceUs) return first_us;
  return std::min(first_us, trials_.sample_us(candidate));
}

double Comparison::race(const Config& candidate) {
  double best_us = screen_us(candidate);
  const double first_look = best_us / baseline_us(kRecentSamples);
  if (first_look >= kWorthwhileRatio) return std::max(first_look, 1.0);

  const size_t first_baseline_time = baseline_times_.size() - 2;
  const auto sample_candidate = [&] {
    const double time_us = trials_.sample_us(candidate);
    best_us = std::min(best_us, time_us);
    return time_us;
  };
  PairedTimes times(sample_candidate, [this] { return sample_baseline(); });
  while (times.pairs() < kLongestRace) {
    times.add_pair();
    const double best_ratio = best_us / std::ranges::min(std::span(baseline_times_).subspan(first_baseline_time));
    if (has_lost(times, best_ratio)) return std::max(best_ratio, 1.0);
    if (has_won(times, best_ratio)) break;
  }
  // In a close race the median decides. A wrong lead costs little, since `confirm` has the last word.
  const double ratio = times.ratio().median;
  return ratio < kWorthwhileRatio ? ratio : 1;
}

Comparison::Margin Comparison::confirm(const Config& candidate) {
  PairedTimes times([&] { return trials_.sample_us(candidate); }, [this] { return sample_baseline(); });
  do {
    times.add_pair();
  } while (!confirmation_is_settled(times));
  return {times.ratio().median, times.baseline_us(), is_clear_win(times.ratio())};
}

}  // namespace tilewright::tuner
