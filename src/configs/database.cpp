#include "configs/database.h"

#include <map>
#include <mutex>
#include <utility>

#include "configs/entry_index.h"
#include "support/error.h"

namespace tilewright {
namespace fs = std::filesystem;

struct ConfigDatabase::State {
  fs::path user_folder;
  std::span<const EmbeddedFile> shipped;
  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const EntryIndex>> indexes;  // by architecture and op

  std::shared_ptr<const EntryIndex> read_index(std::string_view arch, std::string_view op,
                                               const KeyReader& read_key) const {
    auto index = std::make_shared<EntryIndex>();
    for (const ConfigFile& file : files_that_lookup_reads(user_folder, shipped)) {
      const bool misplaced = file.device_key.find('/') != std::string::npos;
      if (misplaced || file.op != op || arch_of_key(file.device_key) != arch) continue;
      try {
        index->add(file, read_key);
      } catch (const Error& error) {
        warn_of_skipped_configs(error);
      }
    }
    return index;
  }

  std::shared_ptr<const EntryIndex> index_for(std::string_view arch, std::string_view op, const KeyReader& read_key) {
    const std::lock_guard lock(mutex);
    auto& index = indexes[{std::string(arch), std::string(op)}];
    if (!index) index = read_index(arch, op, read_key);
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
  check_can_store(config_path(state_->user_folder, device_key, op));
}

}  // namespace tilewright
