#pragma once

#include <cstddef>
#include <cstdint>

#include "support/arithmetic.h"

namespace tilewright::cpu {

// Cuts a workspace into arrays that each start a cache line. Given no memory it only counts, so one piece of code
// both sizes a workspace and lays it out.
class Scratch {
 public:
  explicit Scratch(void* memory = nullptr)
      : base_(static_cast<std::byte*>(memory)), used_(-reinterpret_cast<uintptr_t>(memory) % kLineBytes) {}

  template <class T>
  T* take(int64_t count) {
    std::byte* start = base_ == nullptr ? nullptr : base_ + used_;
    used_ += round_up(count * static_cast<int64_t>(sizeof(T)), kLineBytes);
    return reinterpret_cast<T*>(start);
  }

  // What the arrays taken so far need, at any address.
  size_t bytes() const { return used_ + kLineBytes; }

  static constexpr int64_t kLineBytes = 64;
  static constexpr int64_t kLineFloats = kLineBytes / sizeof(float);

 private:
  std::byte* base_;
  size_t used_;
};

}  // namespace tilewright::cpu
