#pragma once

#include <optional>
#include <vector>

#include "core/config.h"
#include "tuner/statistics.h"
#include "tuner/trials.h"

namespace tilewright::tuner {

// A smaller gain doesn't outlast a change of machine or compiler.
constexpr double kWorthwhileRatio = 0.98;

// Times candidates against one config, the baseline, with no more samples than it takes to tell them apart. Its methods
// throw what Trials throws.
class Comparison {
 public:
  Comparison(Trials& trials, Config baseline, Clock clock)
      : trials_(trials), baseline_(std::move(baseline)), clock_(std::move(clock)) {}

  const Config& baseline() const { return baseline_; }

  // The candidate's time over the baseline's. It is below 1 only if the candidate has won a race.
  double race(const Config& candidate);

  struct Margin {
    double ratio;
    double baseline_us;
    bool is_clear_win;
  };
  // The same question, with enough pairs to stand by the answer.
  Margin confirm(const Config& candidate);

  double sample_baseline();
  // The median of its latest samples.
  double baseline_us(size_t samples) const;

 private:
  double screen_us(const Config& candidate);

  Trials& trials_;
  Config baseline_;
  Clock clock_;
  std::vector<double> baseline_times_;
  double baseline_sampled_at_ = 0;
  int screened_since_ = 0;
};

}  // namespace tilewright::tuner
