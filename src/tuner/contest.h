#pragma once

#include <optional>
#include <vector>

#include "core/config.h"
#include "tuner/clock.h"
#include "tuner/statistics.h"
#include "tuner/trials.h"

namespace tilewright::tuner {

// A smaller gain doesn't outlast a change of machine or compiler.
constexpr double kWorthwhileRatio = 0.98;

// Times challengers against one config, the holder, with no more samples than it takes to tell them apart. Its methods
// throw what Trials throws.
class Contest {
 public:
  Contest(Trials& trials, Config holder, Clock clock)
      : trials_(trials), holder_(std::move(holder)), clock_(std::move(clock)) {}

  const Config& holder() const { return holder_; }

  // The challenger's time over the holder's. It is below 1 only if the challenger has won a race.
  double challenge(const Config& challenger);

  struct Margin {
    double ratio;
    double holder_us;
    bool is_clear_win;
  };
  // The same question, with enough pairs to stand by the answer.
  Margin confirm(const Config& challenger);

  double sample_holder();
  // The median of its latest samples.
  double holder_us(size_t samples) const;

 private:
  double glance_us(const Config& challenger);

  Trials& trials_;
  Config holder_;
  Clock clock_;
  std::vector<double> holder_times_;
  double holder_sampled_at_ = 0;
  int glances_since_ = 0;
};

}  // namespace tilewright::tuner
