#include "support/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

[[noreturn]] void fail_on(std::string_view action, const fs::path& path, int error_number) {
  fail(ErrorKind::io, "cannot {} {}: {}", action, printable(path.string()),
       std::generic_category().message(error_number));
}

}  // namespace

std::string read_file(const fs::path& path, size_t max_bytes) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail_on("read", path, errno);
  std::string contents;
  std::array<char, 1 << 16> buffer;
  while (const size_t count = std::fread(buffer.data(), 1, buffer.size(), file.get())) {
    if (contents.size() + count > max_bytes) {
      fail(ErrorKind::invalid_input, "{} is larger than the limit of {} MiB", printable(path.string()),
           max_bytes >> 20);
    }
    contents.append(buffer.data(), count);
  }
  if (std::ferror(file.get()) != 0) fail_on("read", path, errno);
  return contents;
}

std::string read_text_file(const fs::path& path, size_t max_bytes) {
  std::string text = read_file(path, max_bytes);
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  // JSON parsers take a zero byte for the end, and would drop the rest without a word.
  if (const auto zero = std::ranges::find(text, '\0'); zero != text.end()) {
    fail(ErrorKind::invalid_input, "{}, line {}: it has a zero byte, so it is damaged, or is UTF-16; save it as UTF-8",
         printable(path.string()), std::count(text.begin(), zero, '\n') + 1);
  }
  return text;
}

bool is_writable_folder(const fs::path& folder) {
  std::error_code error;
  fs::path nearest = fs::absolute(folder, error);
  while (nearest.has_relative_path() && !fs::exists(nearest, error)) nearest = nearest.parent_path();
  return fs::is_directory(nearest, error) && access(nearest.c_str(), W_OK) == 0;
}

void write_file_atomically(const fs::path& path, std::string_view contents) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (error) fail_on("write", path, error.value());

  // Process ids alone collide between containers that share a folder.
  const fs::path draft = fmt::format("{}.{}-{:08x}.tmp", path.string(), getpid(), std::random_device()());
  const File file(std::fopen(draft.c_str(), "wbxe"));
  if (!file) fail_on("write", path, errno);
  const bool written = std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
                       std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0;
  if (!written || std::rename(draft.c_str(), path.c_str()) != 0) {
    const int cause = errno;
    fs::remove(draft, error);
    fail_on("write", path, cause);
  }
}

}  // namespace tilewright
