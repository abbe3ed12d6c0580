#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/embedded_file.h"
#include "support/environment.h"
#include "support/error.h"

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

// The user's, and then the shipped ones. A folder that can't be read is a warning.
std::vector<ConfigFile> files_that_lookup_reads(const std::filesystem::path& user_folder = default_config_folder(),
                                                std::span<const EmbeddedFile> embedded = embedded_configs());
// Configs that can't be read cost speed, and nothing else.
void warn_of_skipped_configs(const Error& error);

// One file, whose folder's name is its device key.
ConfigFile config_file_at(const std::filesystem::path& path);

// Throws if either name would lead out of its place in `folder`.
std::filesystem::path config_path(const std::filesystem::path& folder, std::string_view device_key,
                                  std::string_view op);

inline std::string_view arch_of_key(std::string_view device_key) { return device_key.substr(0, device_key.find('-')); }

}  // namespace tilewright
