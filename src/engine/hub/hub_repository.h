#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "engine/hub/hub_client.h"

namespace tilewright {

using DownloadProgress = std::function<void(std::string_view file, int64_t bytes, int64_t total_bytes)>;

// One model in the cache that Hugging Face's own clients use:
//
//   models--OWNER--NAME/refs/main                 the commit
//                       blobs/ETAG[.incomplete]   the contents
//                       snapshots/COMMIT/FILE     a link to its blob
//                       .no_exist/COMMIT/FILE     marks a file that the commit doesn't have
//
// It stays at the commit that is cached, and asks the hub only about files of which the cache knows nothing.
class HubRepository {
 public:
  // "owner/name" or "name".
  static bool is_name(std::string_view name);

  HubRepository(std::string name, DownloadProgress progress);

  // Valid once a file has been fetched.
  std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }
  bool is_cached(const std::string& file) const;
  // Puts `file` in the snapshot, or returns false if the model has no such file. Throws NetworkError if only the hub
  // could tell, and it doesn't.
  bool fetch(const std::string& file);

 private:
  void store(const HubClient& client, const RemoteFile& remote, const std::string& file) const;
  std::filesystem::path absence_mark(const std::string& file) const { return folder_ / ".no_exist" / commit_ / file; }

  std::string name_;
  DownloadProgress progress_;
  std::filesystem::path folder_;
  std::string commit_;
  std::string why_offline_;  // after one failure, nothing waits for the hub again
};

}  // namespace tilewright
