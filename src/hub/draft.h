#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "hub/content_hash.h"
#include "support/file_descriptor.h"

namespace tilewright {

// A download in progress, in a file that no other process ever writes, so it is safe with no lock. An unfinished one is
// left for a later run to resume.
class Draft {
 public:
  // Those of `blob` that this program has begun, here or elsewhere, the longest first. Other clients' have holes.
  static std::vector<std::filesystem::path> all_of(const std::filesystem::path& blob);

  // Beside `blob`, whose name is the hash of its `bytes`.
  Draft(const std::filesystem::path& blob, int64_t bytes);
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }

  // Begins with a copy of what another draft holds, since its writer may still be alive.
  void resume_from(const std::filesystem::path& other);
  void append(std::string_view chunk);
  void clear();
  // If the contents have their hash, moves them to `destination`. Otherwise clears the draft, and returns false.
  bool commit(const std::filesystem::path& destination);

 private:
  std::string etag_;
  int64_t bytes_;
  ContentHash hash_;
  std::filesystem::path path_;
  FileDescriptor file_;
  int64_t size_ = 0;
};

// `path`, with an ending that no other process chooses.
std::filesystem::path with_unique_suffix(const std::filesystem::path& path);

}  // namespace tilewright
