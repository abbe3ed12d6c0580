#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "hub/hub_repository.h"

namespace tilewright {

// Reports downloads that run at once as one, and from one thread at a time. Its arguments must outlive it.
class JointProgress {
 public:
  JointProgress(const DownloadProgress& progress, const std::vector<std::string>& names,
                const std::vector<RemoteFile>& files);

  // So many bytes of that file are here. It may be fewer than before, if the download had to begin again.
  void report(size_t index, int64_t bytes);

 private:
  const DownloadProgress& progress_;
  const std::vector<std::string>& names_;
  const std::vector<RemoteFile>& files_;
  int64_t total_bytes_ = 0;

  std::mutex mutex_;
  std::vector<int64_t> held_;
  int64_t all_held_ = 0;
  int64_t whole_files_ = 0;
};

}  // namespace tilewright
