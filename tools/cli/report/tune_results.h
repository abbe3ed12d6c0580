#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tuner/bucket_tuner.h"

// What `tune` says of its outcomes, in the terminal and in the report alike.
namespace tilewright::cli {

// Each is absent if it wasn't measured, as in an entry that was written by hand.
struct Figures {
  explicit Figures(const tuner::Outcome& outcome);

  std::optional<double> default_us;
  std::optional<double> time_us;
  std::optional<double> speed_up;
  std::optional<double> default_fraction;  // of the roofline
  std::optional<double> fraction;
  std::optional<std::string> limit;  // "memory" or "compute"

  // Like "12.3 us", "1.25x" and "80%", or else "-".
  static std::string as_time(std::optional<double> time_us);
  static std::string as_factor(std::optional<double> factor);
  static std::string as_percent(std::optional<double> fraction);
};

// The same outcomes, with each kind of device's roofline raised to the best rates that any of them reached on it.
std::vector<tuner::Outcome> with_raised_rooflines(std::vector<tuner::Outcome> outcomes);

// The buckets of one problem on one kind of device, smallest first.
struct Family {
  struct Member {
    int64_t size;
    const tuner::Outcome* outcome;
  };
  std::vector<Member> members;

  const tuner::Outcome& largest() const { return *members.back().outcome; }
};

// Sorted by device, op and shape. They point into `outcomes`.
std::vector<Family> families_of(const std::vector<tuner::Outcome>& outcomes);

// The geometric mean, of those that have one.
std::optional<double> mean_speed_up(const std::vector<tuner::Outcome>& outcomes);

// Like "45 s", "3 min 20 s" or "2 h 5 min".
std::string format_duration(double seconds);

// A line is printed as soon as its bucket ends, so its roofline can allow only for the outcomes `so_far`.
void print_outcome_json(const tuner::Outcome& outcome, std::span<const tuner::Outcome> so_far);
void print_outcome_table(const std::vector<tuner::Outcome>& results);

}  // namespace tilewright::cli
