#include "engine/checkpoint/mapped_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include "engine/open_file.h"

namespace tilewright {
namespace {

size_t page_bytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

void advise(std::string_view mapped, int advice) {
  const size_t lead = reinterpret_cast<uintptr_t>(mapped.data()) % page_bytes();
  madvise(const_cast<char*>(mapped.data()) - lead, mapped.size() + lead, advice);
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  const OpenFile file(path, OpenFile::Mode::read);
  const auto size = static_cast<size_t>(file.size());
  if (size == 0) return;
  const void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (address == MAP_FAILED) file.fail_to("map");
  bytes_ = {static_cast<const char*>(address), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void make_resident(std::string_view mapped) {
  advise(mapped, MADV_WILLNEED);
  const volatile char* bytes = mapped.data();
  const size_t stride = page_bytes();
  for (size_t at = 0; at < mapped.size(); at += stride) static_cast<void>(bytes[at]);
}

void drop_from_memory(std::string_view mapped) { advise(mapped, MADV_DONTNEED); }

}  // namespace tilewright
