#include "bench/peers/memory_file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "support/error.h"

namespace tilewright::peers {
namespace {

[[noreturn]] void fail_to(const char* verb) {
  fail(ErrorKind::io, "cannot {} a file in memory: {}", verb, std::generic_category().message(errno));
}

template <class Transfer, class Byte>
void transfer_all(const char* verb, Transfer transfer, int descriptor, int64_t offset, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = transfer(descriptor, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_to(verb);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

}  // namespace

MemoryFile::MemoryFile() : descriptor_(memfd_create("tilewright_peers", MFD_CLOEXEC)) {
  if (descriptor_ < 0) fail_to("create");
}

MemoryFile::~MemoryFile() { close(descriptor_); }

int64_t MemoryFile::size() const {
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0) fail_to("measure");
  return status.st_size;
}

void MemoryFile::write(int64_t offset, std::span<const std::byte> bytes) const {
  transfer_all("write", pwrite, descriptor_, offset, bytes);
}

void MemoryFile::read(int64_t offset, std::span<std::byte> bytes) const {
  transfer_all("read", pread, descriptor_, offset, bytes);
}

}  // namespace tilewright::peers
