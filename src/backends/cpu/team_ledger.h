#pragma once

#include <algorithm>
#include <chrono>

namespace tilewright::cpu {

// Decides whether a team is worth starting. An OpenMP region ends only when every member has been scheduled, so on a
// machine with no free core a loop of microseconds waits for a time slice of milliseconds. The ledger adds up what
// teams save and lose; after a net loss, the caller works alone for long enough to make that loss small.
class TeamLedger {
 public:
  using Clock = std::chrono::steady_clock;

  bool team_pays(Clock::time_point now) const { return now >= alone_until_; }

  // `saved` is negative if the loop would have been faster on the calling thread alone.
  void record(Clock::time_point now, Clock::duration saved) {
    credit_ = std::min(credit_ + saved, kMaxCredit);
    if (credit_ >= Clock::duration::zero()) return;
    alone_until_ = now + std::min(-credit_ * kPausePerLoss, kLongestPause);
    credit_ = Clock::duration::zero();
  }

 private:
  // Enough to ride out the odd interruption on an idle machine.
  static constexpr Clock::duration kMaxCredit = std::chrono::milliseconds(20);
  static constexpr Clock::duration kLongestPause = std::chrono::milliseconds(500);
  static constexpr int kPausePerLoss = 16;

  Clock::duration credit_ = kMaxCredit;
  Clock::time_point alone_until_{};
};

}  // namespace tilewright::cpu
