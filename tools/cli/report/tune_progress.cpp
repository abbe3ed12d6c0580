#include "tools/cli/report/tune_progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "support/log.h"
#include "tools/cli/report/output.h"
#include "tools/cli/report/tune_results.h"

namespace tilewright::cli {
namespace {

using tuner::Outcome;

constexpr const char* kEraseLine = "\r\x1b[K";

void warn_of_rejections(const Outcome& outcome) {
  for (const tuner::Rejection& rejection : outcome.result.rejected) {
    const bool names_problem = rejection.reason.find("problem: ") != std::string::npos;
    log_at(LogLevel::warning, "rejected {}: {}{}", rejection.config.text(), rejection.reason,
           names_problem ? "" : "\n  problem: " + outcome.problem.line());
  }
}

ExitStatus report_failure(const Outcome& outcome) {
  try {
    std::rethrow_exception(outcome.error);
  } catch (const std::exception& error) {
    const ExitStatus status = report_error(error);
    if (std::string_view(error.what()).find("problem: ") == std::string::npos) {
      print_note("  problem: " + outcome.problem.line());
    }
    return status;
  }
}

}  // namespace

TuneProgress::TuneProgress(size_t buckets, bool json)
    : buckets_(buckets),
      json_(json),
      on_terminal_(isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb") {}

TuneProgress::~TuneProgress() { erase_status_line(); }

void TuneProgress::erase_status_line() const {
  if (on_terminal_) std::fputs(kEraseLine, stderr);
}

void TuneProgress::on_tick(double seconds_left) {
  seconds_left_ = seconds_left;
  if (!on_terminal_) return;
  // The cursor goes back to the start, so that a warning overwrites the line.
  const std::string line = fmt::format("{} of {} done, {} left", ended_, buckets_, format_duration(seconds_left));
  std::fputs(fmt::format("{}{}\r", kEraseLine, line).c_str(), stderr);
}

void TuneProgress::announce(const Outcome& outcome) const {
  const tuner::SearchResult& result = outcome.result;
  const std::string news = outcome.is_timed() ? Figures::as_factor(Figures(outcome).speed_up)
                                              : fmt::format("{} right", result.candidates - result.rejected.size());
  const std::string total = std::to_string(buckets_);
  print_note(fmt::format("[{:>{}}/{}] {:>11} left  {}  {}", ended_, total.size(), total, format_duration(seconds_left_),
                         news, outcome.problem.line()));
}

void TuneProgress::on_outcome(const Outcome& outcome) {
  erase_status_line();
  ++ended_;
  warn_of_rejections(outcome);
  if (outcome.kind == Outcome::Kind::failed) {
    ++failed_;
    status_ = std::max(status_, report_failure(outcome));
  }
  // Verifying is all that a run on the emulator is for.
  if (outcome.kind == Outcome::Kind::verified && !outcome.result.rejected.empty()) {
    status_ = std::max(status_, ExitStatus::failure);
  }
  if (!outcome.result.config) return;
  results_.push_back(outcome);
  if (outcome.kind != Outcome::Kind::found) announce(outcome);
  if (json_) print_outcome_json(outcome, results_);
}

size_t TuneProgress::count(Outcome::Kind kind) const { return std::ranges::count(results_, kind, &Outcome::kind); }

std::vector<std::string> TuneProgress::summary(bool interrupted) const {
  const size_t tuned = count(Outcome::Kind::tuned);
  const size_t found = count(Outcome::Kind::found);
  const size_t verified = count(Outcome::Kind::verified);
  std::vector<std::string> lines;
  if (tuned > 0 || verified == 0) lines.push_back(fmt::format("Tuned {} of {} problems.", tuned, buckets_));
  if (verified > 0) lines.push_back(fmt::format("Verified {} of {} problems.", verified, buckets_));
  if (found > 0) lines.push_back(fmt::format("{} had been tuned before; --retune tunes them again.", found));
  if (failed_ > 0) lines.push_back(fmt::format("{} failed.", failed_));
  const size_t left = buckets_ - results_.size() - failed_;
  if (left > 0 && interrupted) {
    lines.push_back(fmt::format("Interrupted with {} left{}.", left, verified > 0 ? "" : "; the same command goes on"));
  } else if (left > 0) {
    lines.push_back(fmt::format("The budget was too short for {}; {}.", left,
                                tuned > 0 ? "run again to go on, or raise --budget" : "raise --budget"));
  }
  return lines;
}

}  // namespace tilewright::cli
