#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "configs/database.h"

namespace tilewright {

// The entries of one op, for every device of one architecture. Once every file is in, it is safe across threads.
class EntryIndex {
 public:
  // Files that are added earlier win ties, and so do later entries of one file.
  void add(const ConfigFile& file, const KeyReader& read_key);

  std::vector<TunedMatch> search(std::string_view device_key, const LookupKey& key) const;

 private:
  using Class = std::pair<std::string, size_t>;

  // One device's entries of one class. Each axis is a column of log2 coordinates, so that the scan vectorises.
  struct Table {
    std::string device_key;
    std::vector<std::vector<double>> axes;
    std::vector<TunedEntry> entries;
  };

  std::map<Class, std::vector<Table>> tables_;  // in the order in which they win ties
};

}  // namespace tilewright
