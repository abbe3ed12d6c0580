#include "configs/entry_index.h"

#include <algorithm>
#include <cmath>

#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace {

constexpr size_t kMatchesPerRung = 3;

std::vector<double> position_of(const LookupKey& key) {
  std::vector<double> position;
  position.reserve(key.coordinates.size());
  for (const auto& coordinate : key.coordinates) position.push_back(std::log2(std::max<int64_t>(coordinate.value, 1)));
  return position;
}

// The nearest few of what it sees. A lower id wins a tie.
class Shortlist final : public PointTree::Visitor {
 public:
  using Place = std::pair<double, size_t>;

  double reach() const override { return places_.size() < kMatchesPerRung ? kFarthestMatch : places_.back().first; }

  void visit(size_t id, double distance) override {
    const Place place{distance, id};
    places_.insert(std::ranges::upper_bound(places_, place), place);
    if (places_.size() > kMatchesPerRung) places_.pop_back();
  }

  const std::vector<Place>& places() const { return places_; }

 private:
  std::vector<Place> places_;
};

// Sorts the device's own entries into those of the wanted bucket, and the rest.
struct OwnShortlists final : PointTree::Visitor {
  double reach() const override { return nearest_shape.reach(); }
  void visit(size_t id, double distance) override { (distance == 0 ? exact : nearest_shape).visit(id, distance); }

  Shortlist exact;
  Shortlist nearest_shape;
};

}  // namespace

void EntryIndex::add(const ConfigFile& file, const KeyReader& read_key) {
  std::vector<TunedEntry> entries = read_entries(file);
  std::reverse(entries.begin(), entries.end());
  device_keys_.insert(file.device_key);
  for (TunedEntry& entry : entries) {
    if (const std::optional<LookupKey> key = read_key(entry.problem)) {
      items_[{key->match_class, key->coordinates.size()}].push_back(
          {std::move(entry), file.device_key, position_of(*key)});
    } else {
      log_at(LogLevel::info, "{}, line {}: passing over {}, which can't be read", file.name(), entry.line,
             in_quotes(entry.problem));
    }
  }
}

std::vector<TunedMatch> EntryIndex::search(std::string_view device_key, const LookupKey& key) const {
  const auto found = items_.find({key.match_class, key.coordinates.size()});
  if (found == items_.end()) return {};
  const std::vector<Item>& items = found->second;
  const std::vector<double> centre = position_of(key);
  std::vector<double> weights(centre.size());
  // With a weight of zero, an entry of another bucket could pass for an exact one.
  constexpr double kMinWeight = 1e-9;
  std::ranges::transform(key.coordinates, weights.begin(),
                         [&](const LookupKey::Coordinate& each) { return std::max(each.weight, kMinWeight); });

  const Trees& trees = trees_for(device_key, items);
  OwnShortlists own;
  Shortlist others;
  trees.own.search(centre, weights, own);
  trees.others.search(centre, weights, others);

  std::vector<TunedMatch> matches;
  const auto append = [&](const Shortlist& shortlist, Rung rung) {
    for (const auto& [distance, id] : shortlist.places()) {
      matches.push_back({items[id].entry, rung, distance, items[id].device_key});
    }
  };
  append(own.exact, Rung::exact);
  append(own.nearest_shape, Rung::nearest_shape);
  append(others, Rung::same_arch);
  return matches;
}

const EntryIndex::Trees& EntryIndex::trees_for(std::string_view device_key, const std::vector<Item>& items) const {
  // Devices that have no entries all see the same.
  const std::string viewer(device_keys_.contains(device_key) ? device_key : "");
  const std::lock_guard lock(mutex_);
  if (const auto found = trees_.find({items.data(), viewer}); found != trees_.end()) return found->second;
  std::vector<PointTree::Point> own;
  std::vector<PointTree::Point> others;
  for (size_t id = 0; id < items.size(); ++id) {
    (items[id].device_key == device_key ? own : others).push_back({items[id].position, id});
  }
  return trees_[{items.data(), viewer}] = {PointTree(std::move(own)), PointTree(std::move(others))};
}

}  // namespace tilewright
