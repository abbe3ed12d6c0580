#include "configs/entry_index.h"

#include <algorithm>
#include <cmath>

#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace {

constexpr size_t kMatchesPerRung = 3;

double log2_of(const LookupKey::Coordinate& coordinate) { return std::log2(std::max<int64_t>(coordinate.value, 1)); }

// The nearest few of the entries that it is offered. An earlier one wins a tie.
class Shortlist {
 public:
  explicit Shortlist(Rung rung) : rung_(rung) {}

  void offer(double distance, const TunedEntry& entry, const std::string& device_key) {
    if (distance >= bound_) return;
    places_.insert(std::ranges::upper_bound(places_, distance, {}, &Place::distance), {distance, &entry, &device_key});
    if (places_.size() > kMatchesPerRung) places_.pop_back();
    if (places_.size() == kMatchesPerRung) bound_ = places_.back().distance;
  }

  void append_to(std::vector<TunedMatch>& matches) const {
    for (const Place& place : places_) matches.push_back({*place.entry, rung_, place.distance, *place.device_key});
  }

 private:
  struct Place {
    double distance;
    const TunedEntry* entry;
    const std::string* device_key;
  };

  Rung rung_;
  std::vector<Place> places_;
  double bound_ = std::nextafter(kFarthestMatch, HUGE_VAL);  // the first distance that is too far
};

}  // namespace

void EntryIndex::add(const ConfigFile& file, const KeyReader& read_key) {
  std::vector<TunedEntry> entries = read_entries(file);
  std::reverse(entries.begin(), entries.end());
  for (TunedEntry& entry : entries) {
    const std::optional<LookupKey> key = read_key(entry.problem);
    if (!key) {
      log_at(LogLevel::info, "{}, line {}: skipping {}, which can't be read", file.name(), entry.line,
             in_quotes(entry.problem));
      continue;
    }
    const size_t axes = key->coordinates.size();
    std::vector<Table>& tables = tables_[{key->match_class, axes}];
    if (tables.empty() || tables.back().device_key != file.device_key) {
      tables.push_back({file.device_key, std::vector<std::vector<double>>(axes)});
    }
    for (size_t axis = 0; axis < axes; ++axis) tables.back().axes[axis].push_back(log2_of(key->coordinates[axis]));
    tables.back().entries.push_back(std::move(entry));
  }
}

std::vector<TunedMatch> EntryIndex::search(std::string_view device_key, const LookupKey& key) const {
  const auto found = tables_.find({key.match_class, key.coordinates.size()});
  if (found == tables_.end()) return {};
  std::vector<double> wanted(key.coordinates.size());
  std::ranges::transform(key.coordinates, wanted.begin(), log2_of);

  Shortlist exact(Rung::exact), nearest_shape(Rung::nearest_shape), same_arch(Rung::same_arch);
  std::vector<double> distances;
  for (const Table& table : found->second) {
    distances.assign(table.entries.size(), 0);
    for (size_t axis = 0; axis < wanted.size(); ++axis) {
      // With a weight of zero, an entry of another bucket could pass for an exact one.
      constexpr double kMinWeight = 1e-9;
      const double weight = std::max(key.coordinates[axis].weight, kMinWeight), centre = wanted[axis];
      const std::vector<double>& column = table.axes[axis];
      for (size_t i = 0; i < distances.size(); ++i) distances[i] += weight * std::abs(column[i] - centre);
    }
    const bool is_own = table.device_key == device_key;
    for (size_t i = 0; i < distances.size(); ++i) {
      Shortlist& shortlist = !is_own ? same_arch : distances[i] == 0 ? exact : nearest_shape;
      shortlist.offer(distances[i], table.entries[i], table.device_key);
    }
  }

  std::vector<TunedMatch> matches;
  for (const Shortlist* shortlist : {&exact, &nearest_shape, &same_arch}) shortlist->append_to(matches);
  return matches;
}

}  // namespace tilewright
