#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace tilewright {

// Follows links. A path that cannot be examined is no file.
inline bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

// Owns a file, a pipe or a socket. Those that it opens are close-on-exec. Errors are `io`, and name the file and the
// cause.
class FileDescriptor {
 public:
  // Takes over `number`. `name` is for errors.
  explicit FileDescriptor(int number = -1, std::string name = "a file") : number_(number), name_(std::move(name)) {}
  FileDescriptor(FileDescriptor&& other) noexcept { *this = std::move(other); }
  FileDescriptor& operator=(FileDescriptor&& other) noexcept;
  ~FileDescriptor();

  // With the flags of open(2).
  static FileDescriptor open(const std::filesystem::path& path, int flags);
  // Creates the file and its folders if need be.
  static FileDescriptor append_to(const std::filesystem::path& path);
  // A file with no name, which goes when the last process closes it.
  static FileDescriptor in_memory();
  // The end to read, and the end to write.
  static std::pair<FileDescriptor, FileDescriptor> pipe();
  static std::pair<FileDescriptor, FileDescriptor> socket_pair();

  int get() const { return number_; }
  int64_t size() const;
  // Of a file, from `offset` to its end.
  std::string contents(int64_t offset = 0) const;
  void read_at(int64_t offset, std::span<std::byte> bytes) const;
  // Of a pipe or a socket: waits for some bytes, and appends them. Returns false once no more can come.
  bool read_some(std::string& received) const;
  void write(std::string_view bytes) const;
  void write_at(int64_t offset, std::span<const std::byte> bytes) const;
  void truncate(int64_t bytes) const;
  void sync() const;

  // With the cause that errno holds.
  [[noreturn]] void fail_to(std::string_view action) const;

 private:
  int number_ = -1;
  std::string name_;
};

}  // namespace tilewright
