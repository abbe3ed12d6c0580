#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "configs/database.h"
#include "configs/point_tree.h"

namespace tilewright {

// The entries of one op, for every device of one architecture. Once every file is in, it is safe across threads.
class EntryIndex {
 public:
  // Files that are added earlier win ties, and so do later entries of one file.
  void add(const ConfigFile& file, const KeyReader& read_key);

  std::vector<TunedMatch> search(std::string_view device_key, const LookupKey& key) const;

 private:
  using Class = std::pair<std::string, size_t>;

  struct Item {
    TunedEntry entry;
    std::string device_key;
    std::vector<double> position;
  };

  // One class, as one device sees it.
  struct Trees {
    PointTree own;
    PointTree others;
  };

  const Trees& trees_for(std::string_view device_key, const std::vector<Item>& items) const;

  std::map<Class, std::vector<Item>> items_;  // in the order in which they win ties
  std::set<std::string, std::less<>> device_keys_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<const Item*, std::string>, Trees> trees_;  // by the class's first item, and the device
};

}  // namespace tilewright
