#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace tilewright {

// Follows links. A path that cannot be examined is no file.
inline bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

// A file descriptor. Every method throws an `io` error that names the file and the cause.
class OpenFile {
 public:
  enum class Mode { read, append };  // `append` creates the file and its folders

  OpenFile(std::filesystem::path path, Mode mode);
  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  int descriptor() const { return descriptor_; }
  int64_t size() const;
  void append(std::string_view bytes);
  void clear();
  void flush();
  // Waits for other processes. The lock ends with this object, or with the process.
  void lock();

  // With the cause that errno holds.
  [[noreturn]] void fail_to(std::string_view action) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace tilewright
