#include "tuner/statistics.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tilewright::tuner {

Estimate estimate(std::vector<double> samples) {
  std::ranges::sort(samples);
  const size_t count = samples.size();
  // The number of samples below the true median is binomial, with a deviation of sqrt(count) / 2.
  constexpr double kDeviations = 1.96;
  const auto outside = static_cast<size_t>(std::max((count - 1 - kDeviations * std::sqrt(count)) / 2, 0.0));
  return {(samples[(count - 1) / 2] + samples[count / 2]) / 2, samples[outside], samples[count - 1 - outside]};
}

PairedTimes::PairedTimes(Sampler subject, Sampler baseline)
    : subject_(std::move(subject)), baseline_(std::move(baseline)) {}

void PairedTimes::add_pair() {
  // Each goes first in turn, since the one that goes second may find the processor's clock raised.
  const bool subject_first = pairs() % 2 == 0;
  const double first = subject_first ? subject_() : baseline_();
  const double second = subject_first ? baseline_() : subject_();
  ratios_.push_back(subject_first ? first / second : second / first);
  baseline_times_.push_back(subject_first ? second : first);
}

}  // namespace tilewright::tuner
