#pragma once

#include "support/file_descriptor.h"

namespace tilewright {

// Waits until no other thread or process holds the file. It uses flock(2), as huggingface_hub's lock files do, so the
// system releases the lock of a process that dies.
class FileLock {
 public:
  // Some cluster file systems have no locks. There, `required` throws `io`, and `best_effort` goes on without one.
  enum class Mode { required, best_effort };

  // NFS locks only a file that is open for writing.
  FileLock(FileDescriptor file, Mode mode);
  ~FileLock();

  const FileDescriptor& file() const { return file_; }

 private:
  FileDescriptor file_;
};

}  // namespace tilewright
