#include "configs/config_folder.h"

#include <algorithm>

#include "support/error.h"
#include "support/files.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

ConfigFile file_within(const fs::path& folder, const fs::path& path) {
  return {
      .path = path, .device_key = path.lexically_relative(folder).parent_path().string(), .op = path.stem().string()};
}

bool is_hidden(std::string_view name) { return name.starts_with('.'); }

}  // namespace

std::string ConfigFile::name() const { return printable(path.string()) + (shipped_text ? " (built in)" : ""); }

std::string ConfigFile::text() const { return shipped_text ? std::string(*shipped_text) : read_text_file(path); }

std::vector<ConfigFile> shipped_config_files(std::span<const EmbeddedFile> embedded) {
  std::vector<ConfigFile> files;
  for (const EmbeddedFile& file : embedded) {
    files.emplace_back(file_within("tuned_configs", file.path)).shipped_text = file.text;
  }
  std::ranges::sort(files, {}, &ConfigFile::path);
  return files;
}

std::vector<ConfigFile> config_files_in(const fs::path& folder) {
  // One level below the right one finds a folder that was copied in whole, and the limit ends a loop of links.
  constexpr int kMaxDepth = 2;
  constexpr auto kOptions = fs::directory_options::follow_directory_symlink;
  std::vector<ConfigFile> files;
  std::error_code error;
  fs::recursive_directory_iterator item(folder, kOptions | fs::directory_options::skip_permission_denied, error);
  if (error == std::errc::no_such_file_or_directory) return files;
  for (; !error && item != fs::end(item); item.increment(error)) {
    const bool hidden = is_hidden(item->path().filename().string());
    if (hidden || item.depth() == kMaxDepth) item.disable_recursion_pending();
    if (!hidden && item->path().extension() == ".json") files.push_back(file_within(folder, item->path()));
  }
  if (error) fail(ErrorKind::io, "cannot read the folder {}: {}", printable(folder.string()), error.message());
  std::ranges::sort(files, {}, &ConfigFile::path);
  return files;
}

std::vector<ConfigFile> files_that_lookup_reads(const fs::path& user_folder, std::span<const EmbeddedFile> embedded) {
  std::vector<ConfigFile> files;
  try {
    if (!user_folder.empty()) files = config_files_in(user_folder);
  } catch (const Error& error) {
    warn_of_skipped_configs(error);
  }
  for (ConfigFile& file : shipped_config_files(embedded)) files.push_back(std::move(file));
  return files;
}

void warn_of_skipped_configs(const Error& error) {
  warn_once(error.what(), fmt::format("skipping tuned configs: {}", error.what()));
}

ConfigFile config_file_at(const fs::path& path) {
  // Lookup reads no other ending, so any other stays in the name, which is then not an op's.
  return {.path = path,
          .device_key = fs::absolute(path).lexically_normal().parent_path().filename().string(),
          .op = (path.extension() == ".json" ? path.stem() : path.filename()).string()};
}

fs::path config_path(const fs::path& folder, std::string_view device_key, std::string_view op) {
  if (folder.empty()) fail(ErrorKind::io, "there is no folder for tuned configs; set TILEWRIGHT_CONFIG_DIR");
  for (const std::string_view name : {device_key, op}) {
    if (name.empty() || is_hidden(name) || name.find('/') != std::string_view::npos) {
      fail(ErrorKind::invalid_input, "{} can't name a device or an op in a folder of configs", in_quotes(name));
    }
  }
  return folder / device_key / fmt::format("{}.json", op);
}

}  // namespace tilewright
