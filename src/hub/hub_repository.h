#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/hub_client.h"

namespace tilewright {

// Files that download together are reported as one, whose name counts them. It is called from one thread at a time.
using DownloadProgress = std::function<void(std::string_view file, int64_t bytes, int64_t total_bytes)>;

// Says which of several files it was met for.
class FileNetworkError : public NetworkError {
 public:
  FileNetworkError(const NetworkError& error, std::string file) : NetworkError(error), file_(std::move(file)) {}

  const std::string& file() const { return file_; }

 private:
  std::string file_;
};

// One model in the cache that Hugging Face's own clients use:
//
//   models--OWNER--NAME/refs/main                 the commit, as for any other branch or tag
//                       blobs/ETAG                the contents, beside their drafts
//                       snapshots/COMMIT/FILE     a link to its blob
//                       .no_exist/COMMIT/FILE     marks a file that the commit doesn't have
//                       .not_found/COMMIT/FILE    our own mark, where a mirror said so without naming the commit
//
// It stays at the commit that is cached, and asks the hub only about files of which the cache is not sure.
class HubRepository {
 public:
  // "owner/name" or "name".
  static bool is_name(std::string_view name);

  // `revision` is a branch, a tag or a commit.
  HubRepository(std::string name, std::string revision, DownloadProgress progress);

  // Valid once a file has been fetched.
  std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }
  bool is_cached(const std::string& file) const;
  // Puts `file` in the snapshot, or returns false if the model has no such file. Throws NetworkError if only the hub
  // could tell, and it doesn't.
  bool fetch(const std::string& file);
  // As `fetch`, several at once, after a first file has been fetched. If the model lacks one, that is returned and none
  // is downloaded. Throws FileNetworkError.
  std::optional<std::string> fetch_all(std::vector<std::string> files);

 private:
  RemoteFile describe(const std::string& file);
  void store(const HubClient& client, const RemoteFile& remote, const std::string& file,
             const std::function<void(int64_t)>& report) const;
  std::filesystem::path absence_mark(const std::string& file) const { return folder_ / ".no_exist" / commit_ / file; }
  std::filesystem::path mirror_mark(const std::string& file) const { return folder_ / ".not_found" / commit_ / file; }

  std::string name_, revision_;
  DownloadProgress progress_;
  std::filesystem::path folder_;
  std::string commit_;
  bool is_hub_down_ = false;  // then nothing that an earlier answer covers waits for it again
};

}  // namespace tilewright
