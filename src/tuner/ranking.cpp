#include "tuner/ranking.h"

#include <algorithm>

#include "tuner/cost_guide.h"

namespace tilewright::tuner {
namespace {

// How far behind the leader a kernel's best config may be, for its suggestions to be tried and for it to be climbed
// from.
constexpr double kWorthSuggestionsRatio = 3;
constexpr double kWorthClimbingRatio = 1.4;
// Closer than this, one quick look doesn't tell two configs apart.
constexpr double kTieRatio = 1.03;

}  // namespace

Ranking::Ranking(const SearchSpace& space, const Config& default_config, std::vector<Config> suggestions)
    : space_(space), suggestions_(std::move(suggestions)) {
  add(default_config, 1);
}

const Ranking::Place* Ranking::best_of(const std::string& kernel) const {
  const auto found = std::ranges::find_if(places_, [&](const Place& place) { return place.config.kernel == kernel; });
  return found == places_.end() ? nullptr : &*found;
}

bool Ranking::is_in_the_running(const std::string& kernel, double slowest_ratio) const {
  const Place* best = best_of(kernel);
  return best == nullptr || best->ratio <= slowest_ratio * places_.front().ratio;
}

void Ranking::add(const Config& config, double ratio) {
  tried_.insert(config.text());
  // If luck could make a config its kernel's best, the search would wander among parameters that make no difference.
  // The leader is safe from that, since only a race unseats it.
  const Place* best = best_of(config.kernel);
  if (best != nullptr && ratio >= places_.front().ratio && ratio * kTieRatio > best->ratio) {
    ratio = std::max(ratio, best->ratio);
  }
  places_.insert(std::ranges::upper_bound(places_, ratio, {}, &Place::ratio), {config, ratio});
}

void Ranking::remove(const Config& config) {
  tried_.insert(config.text());
  std::erase_if(places_, [&](const Place& place) { return place.config == config; });
}

void Ranking::add_untried(const std::vector<Config>& more, std::vector<Config>& configs) const {
  for (const Config& config : more) {
    const bool is_new = !tried_.contains(config.text()) && std::ranges::find(configs, config) == configs.end();
    if (is_new && is_in_the_running(config.kernel, kWorthSuggestionsRatio)) configs.push_back(config);
  }
}

const std::vector<Config>& Ranking::neighbours_of(const Config& config) {
  const auto [found, is_new] = neighbours_.try_emplace(config.text());
  if (is_new) found->second = promising_neighbours(space_, config);
  return found->second;
}

// Two changes may pay where neither does alone. One way there starts from the runner-up. That one often differs only in
// a parameter that makes no difference, so another starts from the best config that is clearly slower.
std::vector<Config> Ranking::detours() const {
  if (places_.size() < 2) return {};
  const double leader = places_.front().ratio;
  const auto slower = std::find_if(places_.begin() + 2, places_.end(),
                                   [&](const Place& place) { return place.ratio > kTieRatio * leader; });
  std::vector<Config> configs;
  for (const auto& start : {places_.begin() + 1, slower}) {
    if (start != places_.end() && start->ratio <= kWorthClimbingRatio * leader) {
      add_untried(promising_neighbours(space_, start->config, 1), configs);
    }
  }
  return configs;
}

std::vector<Config> Ranking::untried() {
  std::vector<Config> configs;
  add_untried(suggestions_, configs);
  for (const Place& place : places_) {
    if (place.ratio > kWorthClimbingRatio * places_.front().ratio) break;
    if (&place == best_of(place.config.kernel)) add_untried(neighbours_of(place.config), configs);
  }
  if (configs.empty() && detoured_leader_ != places_.front().config) {
    detoured_leader_ = places_.front().config;
    detours_ = detours();
  }
  add_untried(detours_, configs);
  return configs;
}

}  // namespace tilewright::tuner
