#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backends/emu/hopper/clocks.h"

namespace tilewright::emu {

// TMA and wgmma move shared memory in aligned chunks of this size, and a swizzle permutes them.
constexpr int kChunkBytes = 16;

// Where the chunk at `address` lies under a swizzle of 32, 64 or 128 bytes, or none (0).
constexpr uint32_t swizzled(uint32_t address, int swizzle_bytes) {
  return swizzle_bytes == 0 ? address : address ^ ((address >> 3) & (swizzle_bytes - kChunkBytes));
}

// Finds races in the shared memory of a Hopper kernel's block, where more than barriers order accesses. It keeps the
// last write to each byte and the reads since, and asks Clocks whether they happened before. Its methods throw Fault.
class OrderedMemory {
 public:
  void begin_block(const Clocks& clocks, int bytes, int first_fiber);

  // An ordinary access, or the start of a cp_async. It lies within one chunk.
  void access(int fiber, uint32_t offset, int bytes, Access access, Site site);
  void complete_copy(int fiber, uint32_t offset);
  // The copy is done at `done`, the end of a phase that waits for it.
  void report_copy(uint32_t offset, Moment done);
  void fence_proxy(int fiber) { fences_[fiber - first_fiber_].push_back(clocks_->now(fiber).tick); }

  // From then on, only the primitives of mbarriers may touch its bytes.
  void place_mbarrier(int fiber, uint32_t offset, Site site);
  // The thread, which may be of another block, starts a copy that is done at `done`.
  void write_by_tma(int fiber, std::span<const uint32_t> chunks, Moment done, Site site);
  // The thread starts a store that has read the chunks at `done`.
  void read_by_tma(int fiber, std::span<const uint32_t> chunks, Moment done, Site site);
  // Some waves, from that of `first_fiber` on, read until they have waited for `group`.
  void read_by_wgmma(int first_fiber, int waves, std::span<const uint32_t> chunks, int32_t group, Site site);

  size_t bytes() const { return bytes_; }

 private:
  enum class Kind : uint8_t { read, atomic, wgmma, tma_store, write, cp_async, reported_copy, tma, mbarrier };

  // An index into events_. Zero is none.
  using Id = uint32_t;

  struct Event {
    Kind kind = Kind::read;
    uint8_t agents = 1;         // consecutive ones, all of which must have reached the tick
    uint8_t kinds_in_list = 0;  // a bit for each kind of read, from here on
    Id earlier = 0;             // reads form lists, whose tails are shared
    Id cleared_by = 0;          // the last write that was found to come after the list from here on
    uint32_t fences = 0;        // that the writer had made
    Moment moment;
    Site site = nullptr;
  };

  struct Cell {
    Id write = 0;
    Id reads = 0;
    bool operator==(const Cell&) const = default;
  };

  // Who makes an access, for its checks and reports.
  struct Actor {
    int fiber;
    uint32_t offset;
    int bytes;
    Kind kind;
  };

  // In place of a chunk's write: each of its bytes has a cell of its own.
  static constexpr Id kSplit = UINT32_MAX;

  static uint8_t bit_of(Kind kind) { return 1 << static_cast<int>(kind); }

  // Replaces each cell with `change(cell)`, which is called once for a run of equal cells.
  template <class Change>
  void update(uint32_t offset, int bytes, Change& change);
  Id add(const Event& event);
  bool knows(int fiber, const Event& event) const;

  void write(const Actor& actor, std::span<const uint32_t> offsets, const Event& event);
  void read(const Actor& actor, Site site);
  // By wgmma or TMA, for the threads whose clocks are in lanes_.
  void read_asynchronously(Actor actor, std::span<const uint32_t> chunks, const Event& event);
  Event& copy_at(uint32_t offset);
  Id with_read(Id reads, Event event);
  void check_visible(const Actor& actor, const Event& write, std::span<const Clock* const> lanes) const;

  static std::string describe(const Actor& actor);
  std::string name_of(int fiber) const;
  [[noreturn]] void refuse(const Actor& actor, const Event& other) const;

  const Clocks* clocks_ = nullptr;
  int first_fiber_ = 0;
  size_t bytes_ = 0;
  std::vector<Event> events_;
  std::vector<Cell> chunks_, split_bytes_;
  std::vector<std::vector<int32_t>> fences_;  // by thread, its tick at each fence_proxy_async
  std::vector<const Clock*> lanes_;
};

}  // namespace tilewright::emu
