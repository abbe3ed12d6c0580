#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jit/compiler.h"

namespace tilewright {

// The files of the cache. Nothing takes a lock: a file appears whole by a rename, and one that fails its checksum
// counts as absent. A folder with no write permission is left as it is, even by root. Only import_binary throws.
//
//   binaries/<source key>/<hash of the compiler's identity>.bin
//   notes/<hash of the key>
class DiskCache {
 public:
  // With an empty path, nothing is read or written.
  explicit DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::optional<Binary> read_binary(const std::string& source_key, const Compiler& compiler) const;
  // What any compiler made of the source.
  std::vector<Binary> read_binaries(const std::string& source_key) const;
  static std::string name_of_binary(const std::string& source_key, const Compiler& compiler);
  // Under its cache_name.
  void write_binary(const Binary& binary) const;
  // Likewise, but throws `io` if that fails.
  void import_binary(const Binary& binary) const;

  std::filesystem::path path_of_note(std::string_view key) const;
  std::optional<std::string> read_note(std::string_view key) const;
  void write_note(std::string_view key, std::string_view text) const;

 private:
  std::optional<std::string> read(const std::filesystem::path& name) const;
  std::optional<Binary> read_binary_at(const std::filesystem::path& name) const;
  bool is_read_only() const;
  void write(const std::filesystem::path& name, std::string_view payload) const;

  std::filesystem::path folder_;
};

// A fresh binary as bytes, for another process, and back.
std::string pack(const Binary& binary);
Binary unpack(const std::string& bytes);

}  // namespace tilewright
