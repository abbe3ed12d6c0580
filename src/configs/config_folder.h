#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/embedded_file.h"

namespace tilewright {

// A file <device key>/<op>.json, on disk or built in. Both names are as found, and need not be valid.
struct ConfigFile {
  std::filesystem::path path;
  std::string device_key;
  std::string op;
  std::optional<std::string_view> shipped_text;

  // For messages.
  std::string name() const;
  std::string text() const;
};

// The source tree's tuned_configs/.
std::span<const EmbeddedFile> embedded_configs();

// Both are sorted by path, and include misplaced files, so that those can be reported.
std::vector<ConfigFile> shipped_config_files(std::span<const EmbeddedFile> embedded = embedded_configs());
// A folder that doesn't exist is empty; one that can't be read is an `io` error.
std::vector<ConfigFile> config_files_in(const std::filesystem::path& folder);

// Throws if either name would lead out of its place in `folder`.
std::filesystem::path config_path(const std::filesystem::path& folder, std::string_view device_key,
                                  std::string_view op);

inline std::string_view arch_of_key(std::string_view device_key) { return device_key.substr(0, device_key.find('-')); }

}  // namespace tilewright
