#include "hub/hub_repository.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "hub/hub_settings.h"
#include "hub/joint_progress.h"
#include "hub/side_by_side.h"
#include "support/file_lock.h"
#include "support/files.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

void refuse_if_offline() {
  if (const char* variable = offline_variable()) throw NetworkError(fmt::format("{} is set", variable));
}

// The mark only saves a request, so a read-only cache can do without it.
void leave_mark(const fs::path& mark) {
  try {
    write_file_atomically(mark, "");
  } catch (const Error& error) {
    log_at(LogLevel::debug, "{}", error.what());
  }
}

// By a rename, so that a process that has just made the same link never finds it missing.
void link_to_blob(const fs::path& link, const std::string& etag) {
  fs::create_directories(link.parent_path());
  const fs::path fresh = with_unique_suffix(link);
  fs::create_symlink(fs::path("../../blobs") / etag, fresh);
  fs::rename(fresh, link);
}

bool is_commit(std::string_view revision) {
  constexpr size_t kDigits = 40;
  return revision.size() == kDigits && revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool has_size(const fs::path& path, int64_t bytes) {
  std::error_code is_absent;
  return std::cmp_equal(fs::file_size(path, is_absent), bytes);
}

void remove_all_of(const std::vector<fs::path>& drafts) {
  std::error_code ignored;
  for (const fs::path& draft : drafts) fs::remove(draft, ignored);
}

// One at a time, since a draft takes its space twice while it is copied.
void take_over(Draft& draft, const std::vector<fs::path>& earlier, bool removes_them) {
  if (earlier.empty()) return;
  static std::mutex copying;
  const std::lock_guard lock(copying);
  draft.resume_from(earlier.front());
  if (removes_them) remove_all_of(earlier);
}

using Download = std::function<void(Draft&)>;

// The first try may have resumed from a draft that a crash had damaged, so a wrong hash gets a second.
void complete(Draft& draft, const Download& download, const fs::path& destination) {
  for (int tries = 0; tries < 2; ++tries) {
    try {
      download(draft);
    } catch (const NetworkError& error) {
      if (draft.size() == 0) throw;
      throw NetworkError(fmt::format("{}; the next run resumes from byte {}", error.what(), draft.size()));
    }
    if (draft.commit(destination)) return;
  }
  throw NetworkError("it arrived damaged twice: its hash is not the one that the hub announced. Nothing of it is kept");
}

// Where locks don't work, a draft that looks abandoned may be another process's. That one then finds its draft gone,
// and begins again from ours. Each process removes drafts only as it starts and ends, so they all finish.
void download_to(const fs::path& destination, const fs::path& blob, int64_t bytes, const Download& download) {
  for (bool is_first = true; !has_size(destination, bytes); is_first = false) {
    const std::vector<fs::path> earlier = Draft::all_of(blob);
    Draft draft(blob, bytes);
    try {
      take_over(draft, earlier, is_first);
      complete(draft, download, destination);
      break;
    } catch (const std::exception&) {
      if (is_file(draft.path())) throw;
    }
  }
  remove_all_of(Draft::all_of(blob));
}

}  // namespace

bool HubRepository::is_name(std::string_view name) {
  const auto parts = split(name, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, is_plain_name);
}

HubRepository::HubRepository(std::string name, std::string revision, DownloadProgress progress)
    : name_(std::move(name)),
      revision_(std::move(revision)),
      progress_(std::move(progress)),
      folder_(hub_cache() / ("models--" + join(split(name_, '/'), "--"))) {
  if (!std::ranges::all_of(split(revision_, '/'), is_plain_name)) {
    fail(ErrorKind::invalid_input, "the revision {} is not the name of a branch, a tag or a commit",
         in_quotes(revision_));
  }
  commit_ = is_commit(revision_) ? revision_ : read_trimmed(folder_ / "refs" / revision_);
  if (!is_plain_name(commit_)) commit_.clear();
}

bool HubRepository::is_cached(const std::string& file) const { return !commit_.empty() && is_file(snapshot() / file); }

bool HubRepository::fetch(const std::string& file) {
  if (is_cached(file)) return true;
  if (!commit_.empty() && is_file(absence_mark(file))) return false;
  refuse_if_offline();

  const RemoteFile remote = describe(file);
  if (!remote.exists) {
    // Without the commit, the answer may be no more than a gap in a mirror, which other clients must not inherit.
    if (!commit_.empty()) leave_mark(remote.commit == commit_ ? absence_mark(file) : mirror_mark(file));
    return false;
  }
  if (commit_.empty()) {
    commit_ = remote.commit;
    write_file_atomically(folder_ / "refs" / revision_, commit_);
  }
  store(HubClient(hub_token()), remote, file, [&](int64_t bytes) {
    if (progress_) progress_(file, bytes, remote.bytes);
  });
  return true;
}

std::optional<std::string> HubRepository::fetch_all(std::vector<std::string> files) {
  std::erase_if(files, [&](const std::string& file) { return is_cached(file); });
  const auto for_each_file = [&](const std::function<void(size_t, const HubClient&)>& action) {
    run_side_by_side(files.size(), [&](size_t index, const std::stop_token& stop) {
      try {
        refuse_if_offline();
        action(index, HubClient(hub_token(), stop));
      } catch (const NetworkError& error) {
        throw FileNetworkError(error, files[index]);
      }
    });
  };
  std::vector<RemoteFile> remotes(files.size());
  for_each_file(
      [&](size_t index, const HubClient& client) { remotes[index] = client.describe(name_, commit_, files[index]); });
  const auto absent = std::ranges::find(remotes, false, &RemoteFile::exists);
  if (absent != remotes.end()) return files[absent - remotes.begin()];

  JointProgress progress(progress_, files, remotes);
  for_each_file([&](size_t index, const HubClient& client) {
    store(client, remotes[index], files[index], [&](int64_t bytes) { progress.report(index, bytes); });
    // Another process may have downloaded it.
    progress.report(index, remotes[index].bytes);
  });
  return std::nullopt;
}

// A mirror's "no such file" is checked at each start, and stands while the mirror is down.
RemoteFile HubRepository::describe(const std::string& file) {
  if (commit_.empty() || !is_file(mirror_mark(file))) {
    return HubClient(hub_token()).describe(name_, commit_.empty() ? join(split(revision_, '/'), "%2F") : commit_, file);
  }
  try {
    if (!is_hub_down_) return HubClient(hub_token()).describe_once(name_, commit_, file);
  } catch (const NetworkError& error) {
    log_at(LogLevel::info, "{}; it last said that {} has no {}", error.what(), name_, file);
    is_hub_down_ = true;
  }
  return {};
}

void HubRepository::store(const HubClient& client, const RemoteFile& remote, const std::string& file,
                          const std::function<void(int64_t)>& report) const {
  if (is_commit(revision_) && remote.commit != revision_) {
    throw NetworkError(fmt::format("the hub offers it from commit {}, and not {}", remote.commit, revision_));
  }
  std::error_code ignored;
  fs::remove(mirror_mark(file), ignored);
  // The file that huggingface_hub locks. That only saves a second download, so a file system may do without.
  const fs::path lock_file = folder_.parent_path() / ".locks" / folder_.filename() / (remote.etag + ".lock");
  const FileLock lock(FileDescriptor::append_to(lock_file), FileLock::Mode::best_effort);
  const fs::path blob = folder_ / "blobs" / remote.etag;
  const bool links = !is_switched_on("HF_HUB_DISABLE_SYMLINKS");
  try {
    download_to(links ? blob : snapshot() / file, blob, remote.bytes,
                [&](Draft& draft) { client.download(remote, draft, report); });
    if (links) link_to_blob(snapshot() / file, remote.etag);
  } catch (const fs::filesystem_error& error) {
    fail(ErrorKind::io, "cannot store {} in {}: {}", file, printable(folder_.string()), error.code().message());
  }
}

}  // namespace tilewright
