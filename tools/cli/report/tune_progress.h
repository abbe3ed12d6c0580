#pragma once

#include <string>
#include <vector>

#include "tools/cli/command.h"
#include "tuner/tuner.h"

namespace tilewright::cli {

// Tells of each bucket as it ends, and keeps the results. On a terminal, a last line counts down the time left.
class TuneProgress final : public tuner::Observer {
 public:
  TuneProgress(size_t buckets, bool json);
  ~TuneProgress() override;
  TuneProgress(const TuneProgress&) = delete;
  TuneProgress& operator=(const TuneProgress&) = delete;

  void on_outcome(const tuner::Outcome& outcome) override;
  void on_tick(double seconds_left) override;
  void erase_status_line() const;

  // Those that have a config.
  const std::vector<tuner::Outcome>& results() const { return results_; }
  ExitStatus status() const { return status_; }
  // A few sentences on what was done, and on what is left.
  std::vector<std::string> summary(bool interrupted) const;

 private:
  size_t count(tuner::Outcome::Kind kind) const;
  void announce(const tuner::Outcome& outcome) const;

  size_t buckets_;
  bool json_;
  bool on_terminal_;
  size_t ended_ = 0;
  size_t failed_ = 0;
  double seconds_left_ = 0;
  ExitStatus status_ = ExitStatus::success;
  std::vector<tuner::Outcome> results_;
};

}  // namespace tilewright::cli
