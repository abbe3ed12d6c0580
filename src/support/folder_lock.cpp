#include "support/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace {

[[noreturn]] void fail_on(std::string_view action, const std::filesystem::path& folder, int error_number) {
  fail(ErrorKind::io, "cannot {} {}: {}", action, printable(folder.string()),
       std::generic_category().message(error_number));
}

}  // namespace

FolderLock::FolderLock(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail_on("write to", folder, error.value());
  // NFS locks only a file that is open for writing, so the folder itself won't do.
  descriptor_ = open((folder / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_on("write to", folder, errno);
  while (flock(descriptor_, LOCK_EX) != 0) {
    const int cause = errno;
    if (cause == EINTR) continue;
    close(descriptor_);
    fail_on("lock", folder, cause);
  }
}

FolderLock::~FolderLock() {
  // Closing alone would leave the lock with any child that was forked meanwhile.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

}  // namespace tilewright
