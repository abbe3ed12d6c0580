#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <utility>

#include "core/tensor.h"
#include "support/file_descriptor.h"

namespace tilewright {

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  std::string_view bytes() const { return bytes_; }
  // Throws `io` if the file has been written to since it was mapped, which changes those bytes.
  void require_unchanged() const;

 private:
  struct Unmapper {
    size_t bytes;
    void operator()(void* start) const;
  };

  // Its size, and the time of the last write in nanoseconds.
  std::pair<int64_t, int64_t> version() const;

  std::filesystem::path path_;
  FileDescriptor file_;
  std::pair<int64_t, int64_t> mapped_version_;
  std::unique_ptr<void, Unmapper> reservation_{nullptr, Unmapper{0}};
  std::string_view bytes_;
};

// Both take part of a MappedFile, and change only when its pages are read from the disk.
void make_resident(std::string_view mapped);
// Also drops the neighbours that reading `mapped` may have brought in.
void drop_from_memory(std::string_view mapped);

// The bytes that a view spans.
inline std::string_view bytes_under(const Tensor& view) {
  return {view.as<const char>(), static_cast<size_t>(view.extent_bytes())};
}

}  // namespace tilewright
