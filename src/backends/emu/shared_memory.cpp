#include "backends/emu/shared_memory.h"

namespace tilewright::emu {

SharedMemory::SharedMemory() : window_(kWindowBytes) {}

void SharedMemory::begin_launch(int bytes, const char* image) {
  bytes_ = bytes;
  image_ = image;
  if (bytes_ <= writes_.size()) return;
  Reservation::open(base(), bytes_);
  writes_.resize(bytes_);
  reads_.resize(bytes_);
  write_sites_.resize(bytes_ / 4 + 1);
  read_sites_.resize(bytes_ / 4 + 1);
}

void SharedMemory::begin_block() {
  pass_barrier();
  first_epoch_ = epoch_;
}

void SharedMemory::pass_barrier() {
  epoch_ += kEpoch;
  if (epoch_ == kInFlight) renumber();
}

// Just after a barrier, all that matters of a stamp is whether it is of this block, or in flight.
void SharedMemory::renumber() {
  for (int32_t& stamp : writes_) {
    if (stamp < kInFlight) stamp = stamp < first_epoch_ ? 0 : kEpoch;
  }
  std::ranges::fill(reads_, 0);
  first_epoch_ = kEpoch;
  epoch_ = 2 * kEpoch;
}

void SharedMemory::add_atomically(uint32_t offset, int thread, Site site) {
  const int32_t mine = epoch_ | thread;
  const int32_t atomics = epoch_ | kAtomics;
  for (uint32_t at = offset; at < offset + sizeof(int); ++at) {
    const int32_t written = writes_[at];
    const bool ordered = written < epoch_ || written == mine || written == atomics;
    if (written < first_epoch_ || !ordered || (reads_[at] >= epoch_ && reads_[at] != mine)) {
      refuse(offset, sizeof(int), thread, Access::atomic);
    }
    // A plain write by this thread stays on record, since it races with the atomics of others.
    if (written != mine) writes_[at] = atomics;
  }
  write_sites_[offset / 4] = compress(site);
}

void SharedMemory::refuse_outside(intptr_t offset, size_t bytes, Access access) const {
  fault("{} at offset {} of shared memory, outside the block's {} bytes", describe(access, bytes), offset, bytes_);
}

void SharedMemory::refuse(uint32_t offset, int bytes, int who, Access access) const {
  const std::string action = fmt::format("{} at offset {} of shared memory", describe(access, bytes), offset);
  for (uint32_t at = offset; at < offset + bytes; ++at) check_byte(at, who, access, action);
  fault("{}, in conflict with another access", action);
}

void SharedMemory::check_byte(uint32_t at, int who, Access access, const std::string& action) const {
  const auto party = [](int32_t stamp) -> std::string {
    const int other = stamp % kEpoch;
    if (other == kAtomics) return "an atomic";
    return other == kSeveralThreads ? "other threads" : fmt::format("thread {}", other);
  };
  const int32_t mine = epoch_ | who;
  const int32_t written = writes_[at];
  const Site write_site = image_ + write_sites_[at / 4];
  if (written >= kInFlight) {
    throw Fault{fmt::format("{} before {} has waited for its cp_async to them", action, party(written)), write_site};
  }
  if (written < first_epoch_ && (access == Access::read || access == Access::atomic)) {
    fault("{}, which is uninitialised", action);
  }
  if (written >= epoch_ && written != mine && !(access == Access::atomic && written == (epoch_ | kAtomics))) {
    throw Fault{fmt::format("{}: a race with a write by {}, with no barrier between", action, party(written)),
                write_site};
  }
  if (access != Access::read && reads_[at] >= epoch_ && reads_[at] != mine) {
    throw Fault{fmt::format("{}: a race with a read by {}, with no barrier between", action, party(reads_[at])),
                image_ + read_sites_[at / 4]};
  }
}

}  // namespace tilewright::emu
