#pragma once

#include <unistd.h>

#include <string>
#include <utility>

#include "support/files.h"

namespace tilewright {

// Closes a socket or a file that has no name.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }
  // Of a file, from its start.
  std::string contents() const { return read_file("/proc/self/fd/" + std::to_string(number_)); }

 private:
  int number_;
};

}  // namespace tilewright
