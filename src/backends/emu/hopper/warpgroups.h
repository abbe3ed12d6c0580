#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "backends/emu/block.h"
#include "backends/emu/hopper/register_watch.h"
#include "backends/emu/hopper/tensor_core.h"

namespace tilewright::emu {

// What all threads of a warpgroup must agree on.
struct Wgmma {
  WgmmaType type = WgmmaType::bf16;
  int count = 0;  // of a thread's accumulator
  uint64_t a = 0;
  uint64_t b = 0;
  bool transpose_b = false;
  bool accumulate = false;
  bool operator==(const Wgmma&) const = default;
};

// What the warpgroups of a cluster do as a whole: wgmma, and trading registers. Each method acts for the running thread
// of `block`, and throws Fault.
class Warpgroups {
 public:
  explicit Warpgroups(Clocks& clocks) : clocks_(clocks) {}

  void begin(const tw::emu::Kernel& kernel, const Fibers& fibers);

  RegisterWatch& registers(int fiber) { return threads_[fiber].registers; }

  void fence(Block& block, Site site);
  // The accumulator changes at once. No thread can tell, since touching it before the wait is a fault.
  void start(Block& block, const Wgmma& wgmma, float* acc, const void* a_words, Site site);
  void commit(Block& block, Site site);
  void wait(Block& block, int pending, Site site);

  void set_registers(Block& block, int count, bool grows, Site site);

  // A wgmma that was never waited for. The report counts blocks from the cluster's first.
  std::optional<Report> find_unfinished() const;

 private:
  struct Thread {
    RegisterWatch registers;
    int register_count = 0;
    int32_t committed = 0;  // groups

    // Of its latest wgmma.
    Wgmma wgmma;
    float* acc = nullptr;
    const void* a_words = nullptr;
    int32_t group = 0;
    Site site = nullptr;
  };

  // The registers that a block's warpgroups have given up, for each thread of one warpgroup.
  struct Pool {
    int spare = 0;
    std::vector<int> waiters;
  };

  void execute(Block& block, int first_fiber, Site site);
  void trade_registers(Block& block, int change, const Meeting& meeting);

  Clocks& clocks_;
  int block_threads_ = 0;
  bool hides_accumulators_ = false;
  std::vector<Thread> threads_;  // by fiber
  std::vector<Pool> pools_;      // by rank
  std::unique_ptr<TensorCore> core_;
  std::vector<uint32_t> chunks_;
};

}  // namespace tilewright::emu
