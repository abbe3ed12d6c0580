#include "engine/hub/hub_repository.h"

#include <algorithm>
#include <utility>

#include "core/environment.h"
#include "core/files.h"
#include "core/log.h"
#include "core/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

// Hugging Face's clients expand the tilde, which a .env file or a container's settings leave in place.
std::optional<fs::path> path_from(const char* variable) {
  const auto value = environment_variable(variable);
  const auto home = environment_variable("HOME");
  if (value && home && value->starts_with("~/")) return fs::path(*home) / value->substr(2);
  return value;
}

fs::path hub_home() {
  const fs::path cache = xdg_folder("XDG_CACHE_HOME", ".cache");
  return path_from("HF_HOME").value_or(cache.empty() ? cache : cache / "huggingface");
}

fs::path hub_cache() {
  if (auto folder = path_from("HF_HUB_CACHE")) return *folder;
  if (hub_home().empty()) fail(ErrorKind::io, "there is no home folder for the hub cache; set HF_HOME");
  return hub_home() / "hub";
}

std::string read_trimmed(const fs::path& path) { return is_file(path) ? std::string(trim(read_text_file(path))) : ""; }

std::string hub_token() {
  if (const auto token = environment_variable("HF_TOKEN")) return std::string(trim(*token));
  return hub_home().empty() ? "" : read_trimmed(hub_home() / "token");
}

bool told_to_stay_offline() {
  const std::string value = to_lower(environment_variable("HF_HUB_OFFLINE").value_or(""));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

// The mark only saves a request, so a read-only cache can do without it.
void leave_mark(const fs::path& mark) {
  try {
    write_file_atomically(mark, "");
  } catch (const Error& error) {
    log_at(LogLevel::debug, "{}", error.what());
  }
}

void link_to_blob(const fs::path& link, const std::string& etag) {
  fs::create_directories(link.parent_path());
  if (is_file(link)) return;
  fs::remove(link);  // one whose blob was deleted
  fs::create_symlink(fs::path("../../blobs") / etag, link);
}

}  // namespace

bool HubRepository::is_name(std::string_view name) {
  const auto parts = split(name, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, is_plain_name);
}

HubRepository::HubRepository(std::string name, DownloadProgress progress)
    : name_(std::move(name)),
      progress_(std::move(progress)),
      folder_(hub_cache() / ("models--" + join(split(name_, '/'), "--"))),
      commit_(read_trimmed(folder_ / "refs/main")),
      why_offline_(told_to_stay_offline() ? "HF_HUB_OFFLINE is set" : "") {
  if (!is_plain_name(commit_)) commit_.clear();
}

bool HubRepository::is_cached(const std::string& file) const { return !commit_.empty() && is_file(snapshot() / file); }

bool HubRepository::fetch(const std::string& file) {
  if (is_cached(file)) return true;
  if (!commit_.empty() && is_file(absence_mark(file))) return false;
  if (!why_offline_.empty()) throw NetworkError(why_offline_);

  const HubClient client(hub_token());
  RemoteFile remote;
  try {
    remote = client.describe(name_, commit_.empty() ? "main" : commit_, file);
  } catch (const NetworkError& error) {
    why_offline_ = error.what();
    throw;
  }
  if (!remote.exists) {
    // Without the commit, the answer may be no more than a gap in a mirror.
    if (!commit_.empty() && remote.commit == commit_) leave_mark(absence_mark(file));
    return false;
  }
  if (commit_.empty()) {
    commit_ = remote.commit;
    write_file_atomically(folder_ / "refs/main", commit_);
  }
  store(client, remote, file);
  return true;
}

void HubRepository::store(const HubClient& client, const RemoteFile& remote, const std::string& file) const {
  OpenFile lock(folder_.parent_path() / ".locks" / folder_.filename() / (remote.etag + ".lock"),
                OpenFile::Mode::append);
  lock.lock();
  const fs::path blob = folder_ / "blobs" / remote.etag;
  try {
    if (!is_file(blob)) {
      const fs::path draft = blob.string() + ".incomplete";
      OpenFile partial(draft, OpenFile::Mode::append);
      client.download(remote, partial, [&](int64_t bytes) {
        if (progress_) progress_(file, bytes, remote.bytes);
      });
      partial.flush();
      fs::rename(draft, blob);
    }
    link_to_blob(snapshot() / file, remote.etag);
  } catch (const fs::filesystem_error& error) {
    fail(ErrorKind::io, "cannot store {} in {}: {}", file, printable(folder_.string()), error.code().message());
  }
}

}  // namespace tilewright
