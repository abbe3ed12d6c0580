#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "configs/config_format.h"
#include "core/config.h"
#include "support/environment.h"

namespace tilewright {

struct TunedMatch {
  TunedEntry entry;
  Rung rung = Rung::exact;  // or nearest_shape, or same_arch
  double distance = 0;
  std::string device_key;
};

// An entry further away than this says less about a problem than the cost model does.
constexpr double kFarthestMatch = 4;

// Gives the lookup key of an entry's problem line, or nothing if the line can't be read.
using KeyReader = std::function<std::optional<LookupKey>(const std::string& problem)>;

// The shipped configs, which are built in, under the user's. Safe across threads.
class ConfigDatabase {
 public:
  explicit ConfigDatabase(std::filesystem::path user_folder = default_config_folder(),
                          std::span<const EmbeddedFile> shipped = embedded_configs());
  ~ConfigDatabase();

  // The few best entries of each rung, best first. Whether they are valid for the problem is the caller's to check.
  // Keys are read once for each op and architecture, so `read_key` must always give the same answers for those.
  std::vector<TunedMatch> lookup(std::string_view device_key, std::string_view op, const LookupKey& key,
                                 const KeyReader& read_key);

  // Merges the entry into the user's file, atomically, in place of any for the same problem. Returns the file.
  std::filesystem::path store(std::string_view device_key, std::string_view op, const TunedEntry& entry,
                              std::string_view label = {});
  // Throws what `store` would throw for a folder or a file that can't be written, and adds no entry.
  void require_writable(std::string_view device_key, std::string_view op) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilewright
