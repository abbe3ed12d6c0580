#include "support/file_descriptor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace {

[[noreturn]] void fail_on(std::string_view action, std::string_view name, int cause = errno) {
  fail(ErrorKind::io, "cannot {} {}: {}", action, printable(name), std::generic_category().message(cause));
}

// Repeats `transfer`, which takes the count of bytes done so far, until all are done. Returns false if it fails.
bool transfer_all(size_t bytes, const auto& transfer) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = transfer(done);
    if (count == 0) errno = ENODATA;
    if (count <= 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

}  // namespace

FileDescriptor& FileDescriptor::operator=(FileDescriptor&& other) noexcept {
  std::swap(number_, other.number_);
  name_.swap(other.name_);
  return *this;
}

FileDescriptor::~FileDescriptor() {
  if (number_ >= 0) close(number_);
}

FileDescriptor FileDescriptor::open(const std::filesystem::path& path, int flags) {
  constexpr mode_t kLeftToUmask = 0666;
  const int number = ::open(path.c_str(), flags | O_CLOEXEC, kLeftToUmask);
  if (number < 0) fail_on((flags & O_ACCMODE) == O_RDONLY ? "read" : "write", path.native());
  return FileDescriptor(number, path);
}

FileDescriptor FileDescriptor::append_to(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) fail_on("write to", path.parent_path().native(), error.value());
  return open(path, O_WRONLY | O_CREAT | O_APPEND);
}

FileDescriptor FileDescriptor::in_memory() {
  const int number = memfd_create("tilewright", MFD_CLOEXEC);
  if (number < 0) fail_on("create", "a file in memory");
  return FileDescriptor(number, "a file in memory");
}

std::pair<FileDescriptor, FileDescriptor> FileDescriptor::pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_on("create", "a pipe");
  return {FileDescriptor(ends[0], "a pipe"), FileDescriptor(ends[1], "a pipe")};
}

std::pair<FileDescriptor, FileDescriptor> FileDescriptor::socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_on("create", "a socket");
  return {FileDescriptor(ends[0], "a socket"), FileDescriptor(ends[1], "a socket")};
}

int64_t FileDescriptor::size() const {
  struct stat status{};
  if (fstat(number_, &status) != 0) fail_to("read");
  return status.st_size;
}

std::string FileDescriptor::contents(int64_t offset) const {
  std::string text(size() - offset, '\0');
  read_at(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void FileDescriptor::read_at(int64_t offset, std::span<std::byte> bytes) const {
  const auto next = [&](size_t done) { return pread(number_, &bytes[done], bytes.size() - done, offset + done); };
  if (!transfer_all(bytes.size(), next)) fail_to("read");
}

bool FileDescriptor::read_some(std::string& received) const {
  std::array<char, 1 << 14> buffer;
  const ssize_t count = read(number_, buffer.data(), buffer.size());
  if (count > 0) received.append(buffer.data(), count);
  return count > 0 || (count < 0 && errno == EINTR);
}

void FileDescriptor::write(std::string_view bytes) const {
  const auto next = [&](size_t done) { return ::write(number_, &bytes[done], bytes.size() - done); };
  if (!transfer_all(bytes.size(), next)) fail_to("write");
}

void FileDescriptor::write_at(int64_t offset, std::span<const std::byte> bytes) const {
  const auto next = [&](size_t done) { return pwrite(number_, &bytes[done], bytes.size() - done, offset + done); };
  if (!transfer_all(bytes.size(), next)) fail_to("write");
}

void FileDescriptor::truncate(int64_t bytes) const {
  if (ftruncate(number_, bytes) != 0) fail_to("write");
}

void FileDescriptor::sync() const {
  if (fsync(number_) != 0) fail_to("write");
}

void FileDescriptor::fail_to(std::string_view action) const { fail_on(action, name_); }

}  // namespace tilewright
