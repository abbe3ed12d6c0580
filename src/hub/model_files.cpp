#include "hub/model_files.h"

#include "hub/hub_settings.h"
#include "support/file_descriptor.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kLocalAdvice =
    "To use a model on this machine, name the folder that holds its config.json: --model /path/to/folder";

}  // namespace

ModelFiles::ModelFiles(const std::string& model, const DownloadProgress& progress, const std::string& revision)
    : name_(printable(model)), revision_(revision) {
  std::error_code ignored;
  if (fs::is_directory(model, ignored)) {
    if (!revision.empty()) {
      fail(ErrorKind::invalid_input, "{} is a folder, so it has no revision {}; only a model on the hub has revisions",
           name_, in_quotes(revision));
    }
    folder_ = model;
  } else if (is_file(model)) {
    fail(ErrorKind::invalid_input, "the model {} is a file. {}", in_quotes(model), kLocalAdvice);
  } else if (HubRepository::is_name(model)) {
    hub_.emplace(model, revision.empty() ? "main" : revision, progress);
  } else {
    fail(ErrorKind::invalid_input, "the model {} is neither a folder nor a hub name of the form owner/name",
         in_quotes(model));
  }
}

bool ModelFiles::at_hand(const std::string& file) const {
  return hub_ ? hub_->is_cached(file) : is_file(folder_ / file);
}

void ModelFiles::fail_to_download(const std::string& file, const NetworkError& cause) const {
  throw NetworkError(fmt::format("{} is not a folder, and its {} is not cached and cannot be downloaded: {}\n  {}",
                                 name_, file, cause.what(), kLocalAdvice));
}

std::optional<fs::path> ModelFiles::find(const std::string& file) {
  try {
    if (!(hub_ ? hub_->fetch(file) : at_hand(file))) return std::nullopt;
  } catch (const NetworkError& error) {
    fail_to_download(file, error);
  }
  return folder() / file;
}

fs::path ModelFiles::require(const std::string& file) {
  if (auto path = find(file)) return *path;
  if (hub_ && !hub_->is_cached("config.json")) {
    fail(ErrorKind::invalid_input, "{} is not a folder, and the hub has no model of that name with a {}{}\n  {}", name_,
         file, revision_.empty() ? "" : " at the revision " + revision_, kLocalAdvice);
  }
  fail(ErrorKind::invalid_input, "{} has no {}", name_, file);
}

std::vector<fs::path> ModelFiles::require_all(const std::vector<std::string>& files) {
  try {
    const std::optional<std::string> absent = hub_ ? hub_->fetch_all(files) : std::nullopt;
    if (absent) fail(ErrorKind::invalid_input, "{} has no {}", name_, *absent);
  } catch (const FileNetworkError& error) {
    fail_to_download(error.file(), error);
  }
  std::vector<fs::path> paths;
  paths.reserve(files.size());
  for (const std::string& file : files) paths.push_back(require(file));
  return paths;
}

std::optional<fs::path> ModelFiles::find_optional(const std::string& file) {
  // A link whose blob was deleted shows that the model has the file.
  std::error_code ignored;
  if (offline_variable() != nullptr && !fs::exists(fs::symlink_status(folder() / file, ignored))) return std::nullopt;
  try {
    return find(file);
  } catch (const NetworkError& error) {
    throw NetworkError(fmt::format("{}\n  If the model has no {}, HF_HUB_OFFLINE=1 runs it from the cached files alone",
                                   error.what(), file));
  }
}

}  // namespace tilewright
