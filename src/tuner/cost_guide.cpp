#include "tuner/cost_guide.h"

#include <algorithm>
#include <compare>

namespace tilewright::tuner {
namespace {

// A cost model ranks configs well, but may be off by half.
constexpr double kHopelessRatio = 2.5;
constexpr int64_t kSampledCombinations = 2000;
constexpr size_t kShortlisted = 8;

// Parameters that the model is blind to tie in cost, and are then best left at their defaults.
struct Merit {
  double cost;
  int64_t changes;

  auto operator<=>(const Merit&) const = default;
};

struct Rated {
  Merit merit;
  Config config;
};

class Rater {
 public:
  Rater(const SearchSpace& space, const Config& default_config) : space_(space), default_(default_config) {}

  // Cheapest first.
  std::vector<Rated> rate(std::vector<Config> configs) const {
    std::vector<Rated> rated;
    for (Config& config : configs) {
      const int64_t changes = std::ranges::count_if(
          config.params, [&](const auto& setting) { return default_.params.at(setting.first) != setting.second; });
      if (const auto cost = space_.estimated_cost(config)) rated.push_back({{*cost, changes}, std::move(config)});
    }
    std::ranges::stable_sort(rated, std::less(), &Rated::merit);
    return rated;
  }

  // To the nearest minimum, which a sample will have missed.
  Rated descend(Rated from) const {
    while (true) {
      std::vector<Rated> around = rate(space_.neighbours(from.config));
      if (around.empty() || around.front().merit >= from.merit) return from;
      from = std::move(around.front());
    }
  }

  // Puts back each default that makes no difference to the cost.
  Config plainest(const Rated& rated) const {
    Config config = rated.config;
    for (const auto& [name, value] : default_.params) {
      Config plainer = config;
      plainer.params[name] = value;
      if (space_.contains(plainer) && space_.estimated_cost(plainer) == rated.merit.cost) config = std::move(plainer);
    }
    return config;
  }

 private:
  const SearchSpace& space_;
  const Config& default_;
};

void add_shortlist(const SearchSpace& space, const Config& default_config, std::vector<Config>& configs) {
  const Rater rater(space, default_config);
  std::vector<Config> sample = space.spread(*space.kernel_of(default_config), kSampledCombinations);
  sample.push_back(default_config);
  std::vector<Rated> rated = rater.rate(std::move(sample));
  rated.insert(rated.begin(), rater.descend(rated.front()));
  // Configs of one cost are much alike, and climbing finds the best of them.
  const auto repeats = std::ranges::unique(rated, {}, [](const Rated& each) { return each.merit.cost; });
  rated.erase(repeats.begin(), repeats.end());
  for (size_t i = 0; i < std::min(rated.size(), kShortlisted); ++i) {
    if (rated[i].merit.cost <= kHopelessRatio * rated.front().merit.cost) configs.push_back(rater.plainest(rated[i]));
  }
}

}  // namespace

std::vector<Config> shortlist(const SearchSpace& space) {
  std::vector<Config> configs;
  for (const Config& config : space.defaults()) {
    if (space.estimated_cost(config)) add_shortlist(space, config, configs);
  }
  return configs;
}

std::vector<Config> promising_neighbours(const SearchSpace& space, const Config& config, int64_t reach) {
  const std::optional<double> own_cost = space.estimated_cost(config);
  if (!own_cost) return space.neighbours(config, reach);
  const Rater rater(space, config);
  std::vector<Config> configs;
  for (const int64_t each_reach : {int64_t{1}, reach}) {
    for (Rated& rated : rater.rate(space.neighbours(config, each_reach))) {
      const bool is_new = std::ranges::find(configs, rated.config) == configs.end();
      if (is_new && rated.merit.cost <= kHopelessRatio * *own_cost) configs.push_back(std::move(rated.config));
    }
  }
  return configs;
}

}  // namespace tilewright::tuner
