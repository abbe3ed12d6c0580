#pragma once

#include <algorithm>
#include <array>
#include <boost/align/aligned_allocator.hpp>
#include <cstdint>
#include <cstring>
#include <vector>

#include "backends/emu/fault.h"
#include "backends/emu/reservation.h"

namespace tilewright::emu {

// A block's shared memory, with the last write to each byte and its last read.
//
// Only a barrier orders the accesses of two threads, so happens-before comes down to epochs, the spans between
// barriers: two accesses race if they are in one epoch, by different threads, and one writes. A stamp is
// (epoch << 11 | who). Epochs go on rising from block to block, so nothing needs clearing: a byte whose last write is
// older than the block is uninitialised.
class SharedMemory {
 public:
  // In place of a thread.
  static constexpr int kSeveralThreads = kMaxBlockThreads;

  SharedMemory();

  void begin_launch(int bytes, const char* image);
  void begin_block();
  void pass_barrier();

  char* base() const { return window_.start() + kWindowBytes / 2; }
  // True as well for addresses far outside the block's bytes, which can only be mistakes about shared memory.
  bool in_window(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(window_.start()) < kWindowBytes;
  }

  uint32_t offset_of(const void* address, size_t bytes, Access access) const {
    const intptr_t offset = reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(base());
    if (offset < 0 || offset + bytes > bytes_) refuse_outside(offset, bytes, access);
    return static_cast<uint32_t>(offset);
  }

  template <int Bytes>
  void read(uint32_t offset, int who, Site site) {
    using V = Stamps<Bytes>;
    const int32_t mine = epoch_ | who;
    V bad{};
    for (int i = 0; i < Bytes; i += 4) {
      const V written = load<V>(&writes_[offset + i]);
      bad |= (written < first_epoch_) | ((written >= epoch_) & (written != mine));
      const V last_read = load<V>(&reads_[offset + i]);
      const V shared = (last_read >= epoch_) & (last_read != mine);
      store<V>(&reads_[offset + i], (shared & (epoch_ | kSeveralThreads)) | (~shared & mine));
    }
    if (any(bad)) refuse(offset, Bytes, who, Access::read);
    std::fill_n(&read_sites_[offset / 4], (Bytes + 3) / 4, compress(site));
  }

  // An asynchronous copy may land at any time from now until `complete_copy`, so until then all accesses conflict.
  template <int Bytes>
  void write(uint32_t offset, int thread, Access access, Site site) {
    using V = Stamps<Bytes>;
    const int32_t mine = epoch_ | thread;
    V bad{};
    for (int i = 0; i < Bytes; i += 4) {
      const V written = load<V>(&writes_[offset + i]);
      const V last_read = load<V>(&reads_[offset + i]);
      bad |= ((written >= epoch_) & (written != mine)) | ((last_read >= epoch_) & (last_read != mine));
    }
    if (any(bad)) refuse(offset, Bytes, thread, access);
    const int32_t stamp = access == Access::async_write ? kInFlight | thread : mine;
    for (int i = 0; i < Bytes; i += 4) store<V>(&writes_[offset + i], V{} + stamp);
    std::fill_n(&write_sites_[offset / 4], (Bytes + 3) / 4, compress(site));
  }

  void complete_copy(uint32_t offset, int bytes, int thread) {
    for (int i = 0; i < bytes; i += 4) store(&writes_[offset + i], Stamps<4>{} + (epoch_ | thread));
  }

  void add_atomically(uint32_t offset, int thread, Site site);

 private:
  static constexpr size_t kWindowBytes = 64 << 20;
  static constexpr int32_t kEpoch = 1 << 11;
  static constexpr int kAtomics = kSeveralThreads + 1;
  // Later than any epoch.
  static constexpr int32_t kInFlight = INT32_MAX - (kEpoch - 1);

  template <int Bytes>
  struct StampVector {
    // Only a typedef keeps an attribute that depends on a template parameter.
    typedef int32_t Type __attribute__((vector_size(4 * (Bytes < 4 ? Bytes : 4))));
  };
  template <int Bytes>
  using Stamps = typename StampVector<Bytes>::Type;

  template <class V>
  static V load(const int32_t* from) {
    V stamps;
    std::memcpy(&stamps, from, sizeof stamps);
    return stamps;
  }
  template <class V>
  static void store(int32_t* to, V stamps) {
    std::memcpy(to, &stamps, sizeof stamps);
  }
  template <class V>
  static bool any(V flags) {
    std::array<uint64_t, 2> halves{};
    std::memcpy(halves.data(), &flags, sizeof flags);
    return (halves[0] | halves[1]) != 0;
  }

  uint32_t compress(Site site) const { return static_cast<uint32_t>(static_cast<const char*>(site) - image_); }
  [[noreturn]] void refuse_outside(intptr_t offset, size_t bytes, Access access) const;
  [[noreturn]] void refuse(uint32_t offset, int bytes, int who, Access access) const;
  void check_byte(uint32_t at, int who, Access access, const std::string& action) const;
  void renumber();

  Reservation window_;
  size_t bytes_ = 0;
  const char* image_ = nullptr;
  int32_t first_epoch_ = kEpoch;
  int32_t epoch_ = kEpoch;
  // Aligned, the stamps of a 16-byte access fill one cache line.
  std::vector<int32_t, boost::alignment::aligned_allocator<int32_t, 64>> writes_, reads_;
  std::vector<uint32_t> write_sites_, read_sites_;  // one for four bytes, as offsets from image_
};

}  // namespace tilewright::emu
