#include "tools/cli/report/tune_results.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "plan/registry.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {
namespace {

using tuner::Outcome;

std::optional<double> if_known(double time_us) { return time_us > 0 ? std::optional(time_us) : std::nullopt; }

std::optional<double> ratio_of(std::optional<double> above, std::optional<double> below) {
  return above && below ? std::optional(*above / *below) : std::nullopt;
}

void observe(tuner::BestRates& best, const Outcome& outcome) {
  if (!outcome.bound) return;
  for (const double time_us : {outcome.result.time_us, outcome.result.default_us}) {
    best.observe(outcome.bound->work, time_us);
  }
}

}  // namespace

Figures::Figures(const Outcome& outcome)
    : default_us(if_known(outcome.result.default_us)),
      time_us(if_known(outcome.result.time_us)),
      speed_up(ratio_of(default_us, time_us)) {
  if (!outcome.bound) return;
  if (default_us) default_fraction = outcome.bound->fraction(*default_us);
  if (time_us) fraction = outcome.bound->fraction(*time_us);
  limit = outcome.bound->by_memory ? "memory" : "compute";
}

std::string Figures::as_time(std::optional<double> time_us) { return time_us ? format_time(*time_us) : "-"; }

std::string Figures::as_factor(std::optional<double> factor) { return factor ? fmt::format("{:.2f}x", *factor) : "-"; }

std::string Figures::as_percent(std::optional<double> fraction) {
  return fraction ? fmt::format("{:.0f}%", 100 * *fraction) : "-";
}

std::vector<Outcome> with_raised_rooflines(std::vector<Outcome> outcomes) {
  std::map<std::string, tuner::BestRates> by_device;
  for (const Outcome& outcome : outcomes) observe(by_device[outcome.device.key], outcome);
  for (Outcome& outcome : outcomes) {
    if (outcome.bound) outcome.bound = by_device[outcome.device.key].raise(*outcome.bound);
  }
  return outcomes;
}

std::vector<Family> families_of(const std::vector<Outcome>& outcomes) {
  std::map<std::pair<std::string, std::string>, Family> by_shape;
  for (const Outcome& outcome : outcomes) {
    const Op& op = op_of(outcome.problem);
    const int64_t size = op.signature(outcome.problem, outcome.device.target).bounds[0];
    by_shape[{outcome.device.key, op.resized(outcome.problem, 1).line()}].members.push_back({size, &outcome});
  }
  std::vector<Family> families;
  families.reserve(by_shape.size());
  for (auto& [shape, family] : by_shape) {
    std::ranges::stable_sort(family.members, {}, &Family::Member::size);
    families.push_back(std::move(family));
  }
  return families;
}

std::optional<double> mean_speed_up(const std::vector<Outcome>& outcomes) {
  double logarithms = 0;
  int count = 0;
  for (const Outcome& outcome : outcomes) {
    if (const auto speed_up = Figures(outcome).speed_up) {
      logarithms += std::log(*speed_up);
      ++count;
    }
  }
  return count > 0 ? std::optional(std::exp(logarithms / count)) : std::nullopt;
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

void print_outcome_json(const Outcome& outcome, std::span<const Outcome> so_far) {
  tuner::BestRates best;
  observe(best, outcome);
  for (const Outcome& other : so_far) {
    if (other.device.key == outcome.device.key) observe(best, other);
  }
  Outcome raised = outcome;
  if (outcome.bound) raised.bound = best.raise(*outcome.bound);
  const Figures figures(raised);
  const tuner::SearchResult& result = outcome.result;
  JsonObject line;
  line.add("problem", outcome.problem.line()).add("config", result.config->text());
  line.add("time_us", figures.time_us).add("default_us", figures.default_us);
  line.add("candidates", result.candidates).add("rejected", result.rejected.size());
  line.add("roofline_fraction", figures.fraction).add("limit", figures.limit);
  print_line(line.add("device", outcome.device.name).add("already_tuned", outcome.kind == Outcome::Kind::found));
}

void print_outcome_table(const std::vector<Outcome>& results) {
  const std::vector<Outcome> outcomes = with_raised_rooflines(results);
  const bool names_devices = std::ranges::any_of(
      outcomes, [&](const Outcome& outcome) { return outcome.device.name != outcomes.front().device.name; });
  std::vector<Table::Column> columns;
  for (const char* title : {"default", "tuned", "speed-up", "roofline", "tried"}) {
    columns.push_back({title, 0, Table::Align::right});
  }
  if (names_devices) columns.push_back({"device"});
  columns.push_back({"problem"});
  Table table(std::move(columns));
  for (const Family& family : families_of(outcomes)) {
    for (const auto& [size, outcome] : family.members) {
      const Figures figures(*outcome);
      const int tried = outcome->result.candidates;
      std::vector<std::string> cells{Figures::as_time(figures.default_us), Figures::as_time(figures.time_us),
                                     Figures::as_factor(figures.speed_up), Figures::as_percent(figures.fraction),
                                     tried > 0 ? std::to_string(tried) : "-"};
      if (names_devices) cells.push_back(outcome->device.name);
      cells.push_back(outcome->problem.line());
      table.add(std::move(cells));
    }
  }
  table.print();
}

}  // namespace tilewright::cli
