#pragma once

#include <filesystem>
#include <string_view>

namespace tilewright {

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

// Both take part of a MappedFile, and change only when its pages are read from the disk.
void make_resident(std::string_view mapped);
void drop_from_memory(std::string_view mapped);

}  // namespace tilewright
