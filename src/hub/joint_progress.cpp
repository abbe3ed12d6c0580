#include "hub/joint_progress.h"

#include <utility>

namespace tilewright {

JointProgress::JointProgress(const DownloadProgress& progress, const std::vector<std::string>& names,
                             const std::vector<RemoteFile>& files)
    : progress_(progress), names_(names), files_(files), held_(files.size()) {
  for (const RemoteFile& file : files) {
    if (__builtin_add_overflow(total_bytes_, file.bytes, &total_bytes_)) {
      fail(ErrorKind::io, "the hub gives sizes that no files can have");
    }
    if (file.bytes == 0) ++whole_files_;
  }
}

void JointProgress::report(size_t index, int64_t bytes) {
  if (!progress_) return;
  const std::lock_guard lock(mutex_);
  const int64_t before = std::exchange(held_[index], bytes);
  if (bytes == before) return;
  all_held_ += bytes - before;
  if (before == files_[index].bytes) --whole_files_;
  if (bytes == files_[index].bytes) ++whole_files_;
  progress_(names_.size() == 1 ? names_.front() : fmt::format("{} files ({} done)", names_.size(), whole_files_),
            all_held_, total_bytes_);
}

}  // namespace tilewright
