#include "support/open_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {

OpenFile::OpenFile(std::filesystem::path path, Mode mode) : path_(std::move(path)) {
  constexpr mode_t kLeftToUmask = 0666;
  std::error_code error;
  if (mode == Mode::append) std::filesystem::create_directories(path_.parent_path(), error);
  errno = error.value();
  const int flags = mode == Mode::read ? O_RDONLY : O_WRONLY | O_CREAT | O_APPEND;
  descriptor_ = error ? -1 : open(path_.c_str(), flags | O_CLOEXEC, kLeftToUmask);
  if (descriptor_ < 0) fail_to(mode == Mode::read ? "read" : "write");
}

OpenFile::~OpenFile() { close(descriptor_); }

int64_t OpenFile::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_to("read");
  return status.st_size;
}

void OpenFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to("write");
    if (written > 0) bytes.remove_prefix(written);
  }
}

void OpenFile::clear() {
  if (ftruncate(descriptor_, 0) != 0) fail_to("write");
}

void OpenFile::flush() {
  if (fsync(descriptor_) != 0) fail_to("write");
}

void OpenFile::lock() {
  while (flock(descriptor_, LOCK_EX) != 0) {
    // Some cluster file systems have no locks.
    if (errno == ENOSYS || errno == ENOLCK) return;
    if (errno != EINTR) fail_to("lock");
  }
}

void OpenFile::fail_to(std::string_view action) const {
  const int cause = errno;
  fail(ErrorKind::io, "cannot {} {}: {}", action, printable(path_.string()), std::generic_category().message(cause));
}

}  // namespace tilewright
