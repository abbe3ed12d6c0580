#include "configs/database.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <utility>

#include "configs/folder_lock.h"
#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

constexpr size_t kMatchesPerRung = 3;

std::vector<double> position_of(const LookupKey& key) {
  std::vector<double> position;
  position.reserve(key.coordinates.size());
  for (const auto& coordinate : key.coordinates) position.push_back(std::log2(std::max<int64_t>(coordinate.value, 1)));
  return position;
}

// One device's entries of one class.
struct Shelf {
  std::string device_key;
  bool shipped = false;
  std::vector<TunedEntry> entries;  // newest first
  std::vector<double> positions;    // of one entry after another, so that a search reads memory in order
};

// The nearest few of what it is offered. An earlier offer wins a tie.
class Shortlist {
 public:
  void offer(double distance, const Shelf& shelf, size_t index) {
    if (places_.size() == kMatchesPerRung) {
      if (distance >= places_.back().distance) return;
      places_.pop_back();
    }
    places_.insert(std::ranges::upper_bound(places_, distance, {}, &Place::distance), {distance, &shelf, index});
  }

  void append_to(std::vector<TunedMatch>& matches, Rung rung) const {
    for (const Place& place : places_) {
      matches.push_back({place.shelf->entries[place.index], rung, place.distance, place.shelf->device_key});
    }
  }

 private:
  struct Place {
    double distance;
    const Shelf* shelf;
    size_t index;
  };
  std::vector<Place> places_;
};

// The entries of one op, for every device of one architecture.
class Index {
 public:
  // Files that are added earlier win ties.
  void add(const ConfigFile& file, const KeyReader& read_key) {
    std::vector<TunedEntry> entries = read_entries(file);
    std::reverse(entries.begin(), entries.end());
    for (TunedEntry& entry : entries) {
      const std::optional<LookupKey> key = read_key(entry.problem);
      if (!key) {
        log_at(LogLevel::info, "{}: passing over {}, which can't be read", file.name(), in_quotes(entry.problem));
        continue;
      }
      Shelf& shelf = shelf_for(file, *key);
      shelf.entries.push_back(std::move(entry));
      for (const double coordinate : position_of(*key)) shelf.positions.push_back(coordinate);
    }
  }

  std::vector<TunedMatch> search(std::string_view device_key, const LookupKey& key) const {
    const auto shelves = shelves_.find(class_of(key));
    if (shelves == shelves_.end()) return {};
    const std::vector<double> wanted = position_of(key);
    Shortlist exact;
    Shortlist nearest_shape;
    Shortlist same_arch;
    for (const Shelf& shelf : shelves->second) {
      const bool same_device = shelf.device_key == device_key;
      for (size_t index = 0; index < shelf.entries.size(); ++index) {
        const double* position = shelf.positions.data() + index * wanted.size();
        double distance = 0;
        for (size_t i = 0; i < wanted.size(); ++i) {
          distance += key.coordinates[i].weight * std::abs(position[i] - wanted[i]);
        }
        if (distance > kFarthestMatch) continue;
        const bool same_bucket = distance == 0 && std::equal(wanted.begin(), wanted.end(), position);
        (!same_device ? same_arch : same_bucket ? exact : nearest_shape).offer(distance, shelf, index);
      }
    }
    std::vector<TunedMatch> matches;
    exact.append_to(matches, Rung::exact);
    nearest_shape.append_to(matches, Rung::nearest_shape);
    same_arch.append_to(matches, Rung::same_arch);
    return matches;
  }

 private:
  using Class = std::pair<std::string, size_t>;
  static Class class_of(const LookupKey& key) { return {key.match_class, key.coordinates.size()}; }

  Shelf& shelf_for(const ConfigFile& file, const LookupKey& key) {
    std::vector<Shelf>& shelves = shelves_[class_of(key)];
    const bool shipped = file.shipped_text.has_value();
    if (shelves.empty() || shelves.back().device_key != file.device_key || shelves.back().shipped != shipped) {
      shelves.push_back({file.device_key, shipped});
    }
    return shelves.back();
  }

  std::map<Class, std::vector<Shelf>> shelves_;
};

// A database that can't be read costs speed, and nothing else.
template <class Action>
void warn_on_error(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    warn_once(error.what(), fmt::format("skipping tuned configs: {}", error.what()));
  }
}

}  // namespace

struct ConfigDatabase::State {
  fs::path user_folder;
  std::span<const EmbeddedFile> shipped;
  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const Index>> indexes;  // by architecture and op

  Index read_index(std::string_view arch, std::string_view op, const KeyReader& read_key) const {
    std::vector<ConfigFile> files;
    if (!user_folder.empty()) warn_on_error([&] { files = config_files_in(user_folder); });
    for (ConfigFile& file : shipped_config_files(shipped)) files.push_back(std::move(file));
    Index index;
    for (const ConfigFile& file : files) {
      const bool misplaced = file.device_key.find('/') != std::string::npos;
      if (misplaced || file.op != op || arch_of_key(file.device_key) != arch) continue;
      warn_on_error([&] { index.add(file, read_key); });
    }
    return index;
  }

  std::shared_ptr<const Index> index_for(std::string_view arch, std::string_view op, const KeyReader& read_key) {
    const std::lock_guard lock(mutex);
    auto& index = indexes[{std::string(arch), std::string(op)}];
    if (!index) index = std::make_shared<Index>(read_index(arch, op, read_key));
    return index;
  }
};

ConfigDatabase::ConfigDatabase(fs::path user_folder, std::span<const EmbeddedFile> shipped)
    : state_(std::make_unique<State>()) {
  state_->user_folder = std::move(user_folder);
  state_->shipped = shipped;
}

ConfigDatabase::~ConfigDatabase() = default;

std::vector<TunedMatch> ConfigDatabase::lookup(std::string_view device_key, std::string_view op, const LookupKey& key,
                                               const KeyReader& read_key) {
  return state_->index_for(arch_of_key(device_key), op, read_key)->search(device_key, key);
}

fs::path ConfigDatabase::store(std::string_view device_key, std::string_view op, const TunedEntry& entry,
                               std::string_view label) {
  fs::path path = config_path(state_->user_folder, device_key, op);
  store_entry(path, entry, label);
  const std::lock_guard lock(state_->mutex);
  state_->indexes.erase({std::string(arch_of_key(device_key)), std::string(op)});
  return path;
}

void ConfigDatabase::require_writable(std::string_view device_key, std::string_view op) const {
  const fs::path path = config_path(state_->user_folder, device_key, op);
  const FolderLock lock(path.parent_path());
  std::error_code ignored;
  if (fs::exists(path, ignored)) read_entries({.path = path});
}

}  // namespace tilewright
