#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace tilewright {

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  std::string_view bytes() const { return bytes_; }

 private:
  struct Unmapper {
    size_t bytes;
    void operator()(void* start) const;
  };

  std::unique_ptr<void, Unmapper> reservation_{nullptr, Unmapper{0}};
  std::string_view bytes_;
};

// Both take part of a MappedFile, and change only when its pages are read from the disk.
void make_resident(std::string_view mapped);
// Also drops the neighbours that reading `mapped` may have brought in.
void drop_from_memory(std::string_view mapped);

}  // namespace tilewright
