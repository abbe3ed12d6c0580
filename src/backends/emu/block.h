#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "backends/emu/block_memory.h"
#include "backends/emu/fibers.h"
#include "backends/emu/launch.h"
#include "backends/emu/matrix_unit.h"

namespace tilewright::emu {

struct Report {
  Fault fault;
  int64_t block = 0;
  int thread = 0;
  Site site = nullptr;
};

// A barrier or a collective in the source.
struct Meeting {
  std::string_view primitive;  // of static storage, and compared by address
  Site site = nullptr;
};

// Runs blocks, one at a time, on one thread of the host. A thread runs until it must wait for others, and a wave runs
// as far as it can before the next starts, which is as far from lockstep as a card may go.
class Block {
 public:
  struct Wave {
    int arrived = 0;
    int first_thread = 0;  // to arrive
    Registers a, b, results;
    BankCounter::Offsets rows;
  };

  // The one that is running on this thread of the host.
  static Block& current() { return *running; }

  void begin_launch(const Launch& launch);
  std::optional<Report> run(int64_t index);
  BlockMemory& memory() { return memory_; }

  // The rest is for the running thread, and throws Fault.

  const Target& target() const { return launch_->target; }
  MatrixRules matrix_rules() const { return matrix_rules_; }
  int index() const { return static_cast<int>(index_); }
  int thread() const { return fibers_.current(); }
  int lane() const { return thread() & (wave_size_ - 1); }
  Wave& wave() { return waves_[thread() >> wave_shift_]; }

  void require(MatrixOp op) const {
    if (!has_op_[static_cast<size_t>(op)]) refuse_primitive(name_of(op));
  }
  void require_sm_80(std::string_view primitive) const {
    if (target().matrix_unit != MatrixUnit::mma_sync) refuse_primitive(primitive);
  }

  void barrier(const Meeting& meeting);

  // Waits for the whole wave. The last lane to arrive calls `complete`, which fills in the wave's results.
  template <class Complete>
  __attribute__((always_inline)) Quad meet(const Meeting& meeting, const Complete& complete) {
    Wave& own = wave();
    arrive(meeting, own.arrived, own.first_thread);
    if (own.arrived < wave_size_) {
      suspend();
    } else {
      complete(own);
      own.arrived = 0;
      wake_others(thread() - lane(), wave_size_);
    }
    return own.results[lane()];
  }

  // These two catch a thread that waits in a loop for something that never comes.
  void note_access() {
    if (--accesses_left_ == 0) refuse_endless_loop();
  }
  void note_atomic(int amount);

  // Stores the report. The hook then calls `abandon`, once it has left its handler.
  void note_fault(Fault fault, Site site) { report_ = {std::move(fault), index_, thread(), site}; }
  [[noreturn]] void abandon() { fibers_.abandon(); }

 private:
  struct Thread {
    Meeting meeting;  // its latest
    bool ended = false;
  };

  static constexpr int kMostAccessesInATurn = 1 << 25;

  static void run_thread();

  bool same(const Meeting& a, const Meeting& b) const {
    return a.primitive.data() == b.primitive.data() &&
           (a.site == b.site || launch_->object.same_source(a.site, b.site));
  }

  __attribute__((always_inline)) void arrive(Meeting meeting, int& arrived, int& first_thread) {
    Meeting& own = threads_[thread()].meeting;
    own.primitive = meeting.primitive;
    own.site = meeting.site;
    if (arrived++ == 0) {
      first_thread = thread();
    } else if (!same(own, threads_[first_thread].meeting)) {
      refuse_divergence(first_thread);
    }
  }

  __attribute__((always_inline)) void suspend() {
    accesses_left_ = kMostAccessesInATurn;
    fibers_.suspend();
  }

  void wake_others(int first, int count);
  Report explain_standstill() const;
  [[noreturn]] void refuse_primitive(std::string_view primitive) const;
  [[noreturn]] void refuse_divergence(int other) const;
  [[noreturn]] static void refuse_endless_loop();

  static constinit inline thread_local Block* running = nullptr;

  const Launch* launch_ = nullptr;
  int wave_size_ = 0;
  int wave_shift_ = 0;
  MatrixRules matrix_rules_;
  std::array<bool, 6> has_op_{};  // by MatrixOp

  int64_t index_ = 0;
  int ended_ = 0;
  int at_barrier_ = 0;
  int first_at_barrier_ = 0;
  int accesses_left_ = 0;
  int idle_polls_ = 0;
  std::optional<Report> report_;
  std::vector<Thread> threads_;
  std::vector<Wave> waves_;
  Fibers fibers_;
  BlockMemory memory_;
};

}  // namespace tilewright::emu
