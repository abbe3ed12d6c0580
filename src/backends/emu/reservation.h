#pragma once

#include <sys/mman.h>

#include <cstddef>

#include "support/error.h"

namespace tilewright::emu {

// Address space that holds no memory, and that nothing else can occupy, until parts of it are opened.
class Reservation {
 public:
  explicit Reservation(size_t bytes)
      : start_(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)), bytes_(bytes) {
    if (start_ == MAP_FAILED) fail(ErrorKind::out_of_memory, "emu: cannot reserve {} bytes of address space", bytes);
  }
  ~Reservation() { munmap(start_, bytes_); }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  char* start() const { return static_cast<char*>(start_); }

  static void open(char* part, size_t bytes) {
    if (mprotect(part, bytes, PROT_READ | PROT_WRITE) != 0) {
      fail(ErrorKind::out_of_memory, "emu: cannot map {} bytes", bytes);
    }
  }

 private:
  void* start_;
  size_t bytes_;
};

}  // namespace tilewright::emu
