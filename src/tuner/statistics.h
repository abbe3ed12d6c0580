#pragma once

#include <functional>
#include <vector>

namespace tilewright::tuner {

// A median, with an interval that holds the true one about 95 times in 100.
struct Estimate {
  double median = 0;
  double low = 0;
  double high = 0;
};

// Assumes nothing about the distribution, so a few disturbed samples don't move it. `samples` is not empty.
Estimate estimate(std::vector<double> samples);

// Gives one measurement, in microseconds.
using Sampler = std::function<double()>;

// Times two things in turns, so that a machine whose speed drifts slows both alike.
class PairedTimes {
 public:
  PairedTimes(Sampler subject, Sampler baseline);

  void add_pair();
  int pairs() const { return static_cast<int>(ratios_.size()); }
  // Of the subject's time to the baseline's.
  Estimate ratio() const { return estimate(ratios_); }
  double baseline_us() const { return estimate(baseline_times_).median; }

 private:
  Sampler subject_;
  Sampler baseline_;
  std::vector<double> ratios_;
  std::vector<double> baseline_times_;
};

// Fewer samples or pairs than this give no useful interval.
constexpr int kMinSamples = 15;

}  // namespace tilewright::tuner
