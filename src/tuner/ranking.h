#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tuner/search_space.h"

namespace tilewright::tuner {

// The configs that a search has timed, and those that it should time next.
class Ranking {
 public:
  struct Place {
    Config config;
    double ratio;  // of its time to the default's
  };

  // `suggestions` are tried first, unless their kernel has turned out to be far behind.
  Ranking(const SearchSpace& space, const Config& default_config, std::vector<Config> suggestions);

  // Fastest first. The first is the leader.
  const std::vector<Place>& places() const { return places_; }
  int tried() const { return static_cast<int>(tried_.size()); }

  void add(const Config& config, double ratio);
  // For a config that failed, whether it had a place or not.
  void remove(const Config& config);

  // Most promising first. Empty when the search is over.
  std::vector<Config> untried();

 private:
  const Place* best_of(const std::string& kernel) const;
  bool is_in_the_running(const std::string& kernel, double slowest_ratio) const;
  void add_untried(const std::vector<Config>& more, std::vector<Config>& configs) const;
  const std::vector<Config>& neighbours_of(const Config& config);
  std::vector<Config> detours() const;

  const SearchSpace& space_;
  std::vector<Config> suggestions_;
  std::vector<Place> places_;
  std::set<std::string> tried_;
  std::map<std::string, std::vector<Config>> neighbours_;
  Config detoured_leader_;
  std::vector<Config> detours_;
};

}  // namespace tilewright::tuner
