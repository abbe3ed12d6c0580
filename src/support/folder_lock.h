#pragma once

#include <filesystem>

namespace tilewright {

// Waits until no other thread or process holds the folder, which it creates if need be. The system releases the lock
// of a process that dies.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int descriptor_ = -1;
};

}  // namespace tilewright
