#include "support/file_lock.h"

#include <sys/file.h>

#include <cerrno>

namespace tilewright {

FileLock::FileLock(FileDescriptor file, Mode mode) : file_(std::move(file)) {
  while (flock(file_.get(), LOCK_EX) != 0) {
    if (errno == EINTR) continue;
    if (mode == Mode::best_effort) return;
    file_.fail_to("lock");
  }
}

// Closing alone would leave the lock with any child that was forked meanwhile.
FileLock::~FileLock() { flock(file_.get(), LOCK_UN); }

}  // namespace tilewright
