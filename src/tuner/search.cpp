#include "tuner/search.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "core/log.h"

namespace tilewright::tuner {
namespace {

// A smaller gain doesn't outlast a change of machine or compiler.
constexpr double kWorthwhileRatio = 0.98;
// With fewer, recording the default would claim more than is known.
constexpr int kUsefulCandidates = 8;
// The search ends when this many of the best have no neighbour left to try. More than one gets it past a shallow dip.
constexpr size_t kLeaders = 3;
constexpr int kMostFinalists = 3;

bool is_clear_win(const Estimate& ratio) { return ratio.median < kWorthwhileRatio && ratio.high < 1; }

// Only a close contest takes many pairs. One pair settles nothing, since an interruption can spoil it.
bool race_is_settled(const PairedTimes& times) {
  constexpr int kPairsToWin = 6;
  const int pairs = times.pairs();
  const Estimate ratio = times.ratio();
  if (pairs < kPairsToWin) return pairs > 1 && ratio.low > 1 + 0.4 / (pairs * pairs);
  constexpr double kWideMargin = 0.95;
  return pairs == kFewestSamples || ratio.high < kWideMargin || ratio.median >= kWorthwhileRatio;
}

// The default, the seeds and the other kernels' defaults, each once.
std::vector<Config> starting_points(const SearchSpace& space, const Config& default_config, std::vector<Config> seeds) {
  for (Config& config : space.defaults()) seeds.push_back(std::move(config));
  std::vector<Config> configs{default_config};
  for (const Config& seed : seeds) {
    if (space.contains(seed) && std::ranges::find(configs, seed) == configs.end()) configs.push_back(seed);
  }
  return configs;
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
  Search(const SearchSpace& space, Trials& trials, const Config& default_config, const Allowance& allowance)
      : space_(space), trials_(trials), default_(default_config), allowance_(allowance) {}

  SearchResult run(const std::vector<Config>& seeds) {
    trials_.sample_us(default_);  // compiles and warms up
    if (!fits(allowance_.budget_ends)) return finished();
    const double start = allowance_.clock();
    default_times_.push_back(trials_.sample_us(default_));
    pair_seconds_ = 2 * (allowance_.clock() - start);
    tried_.insert(default_.text());
    ranking_.push_back({default_, 1, space_.neighbours(default_)});

    const std::vector<Config> first = starting_points(space_, default_, seeds);
    for (size_t i = 1; i < first.size(); ++i) {
      // One of these is the entry that the result would replace, so none may be left out.
      if (!fits(allowance_.budget_ends)) return finished();
      race(first[i]);
    }
    std::optional<Config> next = next_candidate();
    for (; next && has_time_to_explore(); next = next_candidate()) race(*next);
    choose(!next || std::ssize(tried_) >= kUsefulCandidates);
    return finished();
  }

 private:
  struct Ranked {
    Config config;
    double ratio;  // of its time to the default's
    std::vector<Config> neighbours;
  };

  double confirmation_seconds() const { return kFewestSamples * pair_seconds_ + allowance_.verify_seconds; }
  // Whether one more candidate, and then the confirmation of a winner, would be done by `end`.
  bool fits(double end) const { return allowance_.clock() + race_seconds_ + confirmation_seconds() <= end; }

  bool has_time_to_explore() const {
    return fits(allowance_.budget_ends) && (std::ssize(tried_) < kUsefulCandidates || fits(allowance_.share_ends));
  }

  std::optional<Config> next_candidate() const {
    for (size_t place = 0; place < std::min(kLeaders, ranking_.size()); ++place) {
      for (const Config& config : ranking_[place].neighbours) {
        if (!tried_.contains(config.text())) return config;
      }
    }
    return std::nullopt;
  }

  // Pairs a candidate with a config that is known to run, until `settled`. Nothing if the candidate fails.
  template <class Settled>
  std::optional<PairedTimes> compare(const Config& candidate, const Config& baseline, const Settled& settled) {
    bool candidate_ran_last = false;
    const auto sampler = [&](const Config& config) {
      return [&, is_candidate = &config == &candidate] {
        candidate_ran_last = is_candidate;
        const double time_us = trials_.sample_us(config);
        if (config == default_) default_times_.push_back(time_us);
        return time_us;
      };
    };
    PairedTimes times(sampler(candidate), sampler(baseline));
    try {
      do {
        times.add_pair();
      } while (!settled(times));
    } catch (const Error& error) {
      if (!candidate_ran_last) throw;
      result_.rejected.push_back({candidate, error.what()});
      return std::nullopt;
    }
    return times;
  }

  void race(const Config& candidate) {
    const double start = allowance_.clock();
    tried_.insert(candidate.text());
    const Ranked& leader = ranking_.front();
    const auto times = compare(candidate, leader.config, race_is_settled);
    race_seconds_ = allowance_.clock() - start;
    if (!times) return;
    // If luck could take the lead, the search would wander for ever among parameters that make no difference.
    const Estimate to_leader = times->ratio();
    const double ratio = leader.ratio * (is_clear_win(to_leader) ? to_leader.median : std::max(to_leader.median, 1.0));
    log_at(LogLevel::debug, "{} takes {:.3f} of the default's time", candidate.text(), ratio);
    ranking_.insert(std::ranges::upper_bound(ranking_, ratio, {}, &Ranked::ratio),
                    {candidate, ratio, space_.neighbours(candidate)});
  }

  // The best of many noisy scores flatters its config, so a finalist is measured afresh.
  void choose(bool explored_enough) {
    int finalists = 0;
    for (const Ranked& ranked : ranking_) {
      if (ranked.ratio > kWorthwhileRatio || finalists == kMostFinalists) break;
      // The first one's time was set aside, and a search that stops here has been for nothing.
      const bool first = &ranked == &ranking_.front();
      if (!first && allowance_.clock() + confirmation_seconds() > allowance_.budget_ends) return;
      const auto times =
          compare(ranked.config, default_, [](const PairedTimes& so_far) { return so_far.pairs() == kFewestSamples; });
      if (!times) continue;
      const Estimate ratio = times->ratio();
      if (!is_clear_win(ratio)) {
        ++finalists;
      } else if (passes_verification(trials_, ranked.config, allowance_.clock, result_)) {
        return conclude(ranked.config, ratio.median, times->baseline_us());
      }
    }
    if (explored_enough) conclude(default_, 1, estimate(default_times_).median);
  }

  void conclude(const Config& config, double ratio, double default_us) {
    result_.config = config;
    result_.time_us = ratio * default_us;
    result_.default_us = default_us;
  }

  SearchResult finished() {
    result_.candidates = static_cast<int>(tried_.size());
    return std::move(result_);
  }

  const SearchSpace& space_;
  Trials& trials_;
  const Config& default_;
  const Allowance& allowance_;
  std::vector<Ranked> ranking_;  // fastest first
  std::set<std::string> tried_;
  std::vector<double> default_times_;
  double pair_seconds_ = 0;
  double race_seconds_ = 0;  // of the last race, compiling included
  SearchResult result_;
};

}  // namespace

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

SearchResult search(const SearchSpace& space, Trials& trials, const Config& default_config,
                    const std::vector<Config>& seeds, const Allowance& allowance) {
  return Search(space, trials, default_config, allowance).run(seeds);
}

SearchResult verify_candidates(const SearchSpace& space, Trials& trials, const Config& default_config,
                               const std::vector<Config>& seeds, const Allowance& allowance) {
  std::vector<Config> all = seeds;
  for (Config& config : space.neighbours(default_config)) all.push_back(std::move(config));
  SearchResult result{.config = default_config};
  for (const Config& config : starting_points(space, default_config, std::move(all))) {
    if (result.candidates > 0 && allowance.clock() + result.verify_seconds > allowance.share_ends) break;
    ++result.candidates;
    passes_verification(trials, config, allowance.clock, result);
  }
  return result;
}

}  // namespace tilewright::tuner
