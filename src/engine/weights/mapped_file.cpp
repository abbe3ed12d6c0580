#include "engine/weights/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/arithmetic.h"
#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace {

int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

// Reading one byte may map any of its neighbours that share its page table, which covers this many bytes. A file has
// whole such spans of addresses to itself.
int64_t span_bytes() { return page_bytes() * (page_bytes() / static_cast<int64_t>(sizeof(void*))); }

// For all the units that `mapped` touches.
void advise(std::string_view mapped, int64_t unit, int advice) {
  const int64_t lead = reinterpret_cast<intptr_t>(mapped.data()) % unit;
  madvise(const_cast<char*>(mapped.data()) - lead, round_up(std::ssize(mapped) + lead, unit), advice);
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path)
    : path_(path), file_(FileDescriptor::open(path, O_RDONLY)), mapped_version_(version()) {
  const auto size = static_cast<size_t>(mapped_version_.first);
  if (size == 0) return;
  const size_t reserved_bytes = size + 2 * span_bytes();
  void* const reserved = mmap(nullptr, reserved_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) file_.fail_to("map");
  reservation_ = {reserved, Unmapper{reserved_bytes}};
  auto* const start = reinterpret_cast<char*>(round_up(reinterpret_cast<intptr_t>(reserved), span_bytes()));
  if (mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, file_.get(), 0) == MAP_FAILED) file_.fail_to("map");
  bytes_ = {start, size};
}

std::pair<int64_t, int64_t> MappedFile::version() const {
  struct stat status{};
  if (fstat(file_.get(), &status) != 0) file_.fail_to("read");
  return {status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

void MappedFile::require_unchanged() const {
  if (version() == mapped_version_) return;
  fail(ErrorKind::io, "{} was overwritten while its weights were in use; start again to load the new ones",
       printable(path_.string()));
}

void MappedFile::Unmapper::operator()(void* start) const { munmap(start, bytes); }

void make_resident(std::string_view mapped) {
  advise(mapped, page_bytes(), MADV_WILLNEED);
  const volatile char* bytes = mapped.data();
  const size_t stride = page_bytes();
  for (size_t at = 0; at < mapped.size(); at += stride) static_cast<void>(bytes[at]);
}

void drop_from_memory(std::string_view mapped) { advise(mapped, span_bytes(), MADV_DONTNEED); }

}  // namespace tilewright
