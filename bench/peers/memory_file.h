#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tilewright::peers {

// A file with no name, which child processes can inherit, and which goes when the last of them ends.
class MemoryFile {
 public:
  MemoryFile();
  ~MemoryFile();
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  int descriptor() const { return descriptor_; }
  int64_t size() const;
  void write(int64_t offset, std::span<const std::byte> bytes) const;
  void read(int64_t offset, std::span<std::byte> bytes) const;

 private:
  int descriptor_;
};

}  // namespace tilewright::peers
