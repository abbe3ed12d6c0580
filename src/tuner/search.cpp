#include "tuner/search.h"

#include <algorithm>

#include "support/log.h"
#include "tuner/comparison.h"
#include "tuner/cost_guide.h"
#include "tuner/ranking.h"

namespace tilewright::tuner {
namespace {

// With fewer, recording the default would claim more than is known.
constexpr int kUsefulCandidates = 8;
constexpr int kMaxFinalists = 3;

void add_new(const std::vector<Config>& more, std::vector<Config>& configs) {
  for (const Config& config : more) {
    if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
  }
}

bool passes_verification(Trials& trials, const Config& config, const Clock& clock, SearchResult& result) {
  const double start = clock();
  std::string failure;
  try {
    failure = trials.verify(config).failure;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;
    failure = error.what();
  }
  if (failure.empty()) {
    result.verify_seconds = clock() - start;
  } else {
    result.rejected.push_back({config, failure});
  }
  return failure.empty();
}

class Search {
 public:
  Search(const SearchSpace& space, Trials& trials, const Config& default_config, const Starts& starts,
         const Allowance& allowance)
      : trials_(trials),
        starts_(starts),
        allowance_(allowance),
        ranking_(space, default_config, starts.all()),
        against_default_(trials, default_config, allowance.clock) {}

  SearchResult run() {
    trials_.prefetch(ranking_.untried());
    trials_.sample_us(default_config());  // warms up
    if (fits(allowance_.budget_ends)) {
      const double start = allowance_.clock();
      against_default_.sample_baseline();
      pair_seconds_ = 2 * (allowance_.clock() - start);
      if (try_certain_starts()) choose(explore());
    }
    result_.candidates = ranking_.tried();
    return std::move(result_);
  }

 private:
  const Config& default_config() const { return against_default_.baseline(); }
  double confirmation_seconds() const { return kMinSamples * pair_seconds_ + allowance_.verify_seconds; }
  // Whether one more candidate, and then the confirmation of a winner, would be done by `end`.
  bool fits(double end) const { return allowance_.clock() + race_seconds_ + confirmation_seconds() <= end; }

  // One of them may be the entry that the result would replace, so there is no result without all of them.
  bool try_certain_starts() {
    return std::ranges::all_of(starts_.certain, [&](const Config& config) {
      if (config == default_config()) return true;
      if (!fits(allowance_.budget_ends)) return false;
      race(config);
      return true;
    });
  }

  // Returns whether it has seen enough to say that the default is as good as any.
  bool explore() {
    for (std::vector<Config> untried = ranking_.untried(); !untried.empty(); untried = ranking_.untried()) {
      const bool seen_enough = ranking_.tried() >= kUsefulCandidates;
      if (!fits(allowance_.budget_ends) || (seen_enough && !fits(allowance_.share_ends))) return seen_enough;
      trials_.prefetch(untried);
      const auto ready = std::ranges::find_if(untried, [&](const Config& config) { return trials_.is_ready(config); });
      race(ready != untried.end() ? *ready : untried.front());
    }
    return true;
  }

  void reject(const Config& config, const Error& error) {
    result_.rejected.push_back({config, error.what()});
    ranking_.remove(config);
  }

  // A candidate that damages memory may bring the baseline down, so it takes the blame unless the baseline fails alone
  // too.
  void assign_blame(const Config& candidate, const Error& error, Comparison& comparison) {
    try {
      comparison.sample_baseline();
    } catch (const Error& baseline_error) {
      if (comparison.baseline() == default_config()) throw;
      return reject(comparison.baseline(), baseline_error);
    }
    reject(candidate, error);
  }

  Comparison& against(const Config& leader) {
    if (leader == default_config()) return against_default_;
    if (!against_leader_ || against_leader_->baseline() != leader) {
      against_leader_.emplace(trials_, leader, allowance_.clock);
    }
    return *against_leader_;
  }

  void race(const Config& candidate) {
    const double start = allowance_.clock();
    const Ranking::Place leader = ranking_.places().front();
    Comparison& comparison = against(leader.config);
    try {
      const double ratio = leader.ratio * comparison.race(candidate);
      log_at(LogLevel::debug, "{} takes {:.3f} of the default's time", candidate.text(), ratio);
      ranking_.add(candidate, ratio);
      race_seconds_ = allowance_.clock() - start;
    } catch (const Error& error) {
      assign_blame(candidate, error, comparison);
    }
  }

  std::optional<Comparison::Margin> confirm(const Config& finalist) {
    try {
      return against_default_.confirm(finalist);
    } catch (const Error& error) {
      assign_blame(finalist, error, against_default_);
      return std::nullopt;
    }
  }

  // The best of many noisy scores flatters its config, so a finalist is measured afresh.
  void choose(bool seen_enough) {
    trials_.prefetch({});
    const std::vector<Ranking::Place> places = ranking_.places();
    int finalists = 0;
    for (const Ranking::Place& place : places) {
      if (place.ratio > kWorthwhileRatio || finalists == kMaxFinalists) break;
      // The first one's time was set aside, and a search that stops here has been for nothing.
      if (&place != &places.front() && allowance_.clock() + confirmation_seconds() > allowance_.budget_ends) return;
      const auto margin = confirm(place.config);
      if (margin && !margin->is_clear_win) ++finalists;
      if (margin && margin->is_clear_win && conclude(place.config, margin->ratio, margin->baseline_us)) return;
    }
    if (seen_enough && !conclude(default_config(), 1, against_default_.baseline_us(kMinSamples))) {
      replace_wrong_default(places);
    }
  }

  // Any config that is right is then worth storing, however slow.
  void replace_wrong_default(const std::vector<Ranking::Place>& places) {
    const std::string reason = result_.rejected.back().reason;
    for (const Ranking::Place& place : places) {
      if (allowance_.clock() + allowance_.verify_seconds > allowance_.budget_ends) break;
      if (std::ranges::find(result_.rejected, place.config, &Rejection::config) != result_.rejected.end()) continue;
      if (conclude(place.config, place.ratio, against_default_.baseline_us(kMinSamples))) return;
    }
    fail(ErrorKind::device, "no config was found to be right, not even the default, {}: {}", default_config().text(),
         reason);
  }

  bool conclude(const Config& config, double ratio, double default_us) {
    if (!passes_verification(trials_, config, allowance_.clock, result_)) return false;
    result_.config = config;
    result_.time_us = ratio * default_us;
    result_.default_us = default_us;
    return true;
  }

  Trials& trials_;
  const Starts& starts_;
  const Allowance& allowance_;
  Ranking ranking_;
  Comparison against_default_;
  std::optional<Comparison> against_leader_;
  double pair_seconds_ = 0;
  double race_seconds_ = 0;  // of the last race, compiling included
  SearchResult result_;
};

}  // namespace

Starts::Starts(const SearchSpace& space, const std::vector<Config>& seeds) : suggested(shortlist(space)) {
  add_new(seeds, certain);
  std::erase_if(certain, [&](const Config& seed) { return !space.contains(seed); });
  add_new(space.defaults(), certain);
}

std::vector<Config> Starts::all() const {
  std::vector<Config> configs = certain;
  add_new(suggested, configs);
  return configs;
}

void Starts::remove(const Config& config) {
  std::erase(certain, config);
  std::erase(suggested, config);
}

SearchResult search(const SearchSpace& space, Trials& trials, const Config& default_config, const Starts& starts,
                    const Allowance& allowance) {
  return Search(space, trials, default_config, starts, allowance).run();
}

SearchResult verify_candidates(const SearchSpace& space, Trials& trials, const Config& default_config,
                               const Starts& starts, const Allowance& allowance) {
  std::vector<Config> configs{default_config};
  add_new(starts.all(), configs);
  for (const Config& config : space.defaults()) add_new(promising_neighbours(space, config), configs);
  SearchResult result{.config = default_config};
  for (size_t i = 0; i < configs.size(); ++i) {
    if (i > 0 && allowance.clock() + result.verify_seconds > allowance.share_ends) break;
    if (allowance.clock() < allowance.share_ends) trials.prefetch(std::span(configs).subspan(i));
    ++result.candidates;
    passes_verification(trials, configs[i], allowance.clock, result);
  }
  return result;
}

}  // namespace tilewright::tuner
