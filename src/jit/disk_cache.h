#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jit/compiler.h"

namespace tilewright {

// The files of the cache. No method throws, and none takes a lock: a file appears whole by a rename, and one that
// fails its checksum counts as absent.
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
  void write_binary(const std::string& source_key, const Compiler& compiler, const Binary& binary) const;

  std::optional<std::string> read_note(std::string_view key) const;
  void write_note(std::string_view key, std::string_view text) const;

 private:
  std::optional<std::string> read(const std::filesystem::path& name) const;
  void write(const std::filesystem::path& name, std::string_view payload) const;

  std::filesystem::path folder_;
};

}  // namespace tilewright
