#include "backends/emu/block.h"

#include <algorithm>
#include <bit>

#include "core/arithmetic.h"

namespace tilewright::emu {

void Block::begin_launch(const Launch& launch) {
  launch_ = &launch;
  wave_size_ = launch.target.wave_size;
  wave_shift_ = std::countr_zero(static_cast<unsigned>(wave_size_));
  matrix_rules_ = emu::matrix_rules(launch.target);
  for (size_t op = 0; op < has_op_.size(); ++op) has_op_[op] = has_matrix_op(launch.target, static_cast<MatrixOp>(op));
  threads_.resize(launch.object.kernel().threads);
  waves_.resize(ceil_div(launch.object.kernel().threads, wave_size_));
  memory_.begin_launch(launch);
}

std::optional<Report> Block::run(int64_t index) {
  running = this;
  index_ = index;
  ended_ = at_barrier_ = idle_polls_ = 0;
  accesses_left_ = kMostAccessesInATurn;
  report_.reset();
  std::ranges::fill(threads_, Thread{});
  for (Wave& wave : waves_) wave.arrived = 0;

  memory_.begin_block(static_cast<uint32_t>(index));
  fibers_.run(launch_->object.kernel().threads, run_thread);
  memory_.end_block();
  if (!report_ && ended_ < launch_->object.kernel().threads) return explain_standstill();
  return report_;
}

void Block::run_thread() {
  Block& block = current();
  block.launch_->object.kernel().run_thread(block.launch_->args);
  block.threads_[block.thread()].ended = true;
  ++block.ended_;
  block.suspend();
}

void Block::barrier(const Meeting& meeting) {
  arrive(meeting, at_barrier_, first_at_barrier_);
  if (at_barrier_ < launch_->object.kernel().threads) return suspend();
  at_barrier_ = 0;
  memory_.pass_barrier();
  wake_others(0, launch_->object.kernel().threads);
}

void Block::wake_others(int first, int count) {
  const int self = thread();
  for (int other = first + count - 1; other >= first; --other) {
    if (other != self) fibers_.wake_first(other);
  }
}

// Adding zero is how a thread polls, so it lets the others run.
void Block::note_atomic(int amount) {
  constexpr int kMostIdlePolls = 1 << 20;
  if (amount != 0) {
    idle_polls_ = 0;
    return note_access();
  }
  if (++idle_polls_ == kMostIdlePolls) {
    fault("is in a deadlock: it polls a counter that its block never changes, and no other block need be running");
  }
  fibers_.wake_last(thread());
  suspend();
}

// No thread can run, so some wait for one that has ended or waits elsewhere. A wave that is stuck holds up any
// barrier, so it is the cause if there is one.
Report Block::explain_standstill() const {
  const auto stuck = std::ranges::find_if(waves_, [](const Wave& wave) { return wave.arrived != 0; });
  const bool in_wave = stuck != waves_.end();
  const int waiter = in_wave ? stuck->first_thread : first_at_barrier_;
  const Meeting& meeting = threads_[waiter].meeting;
  const int threads = launch_->object.kernel().threads;
  int absent = in_wave ? waiter / wave_size_ * wave_size_ : 0;
  while (absent < threads && !threads_[absent].ended && same(threads_[absent].meeting, meeting)) ++absent;

  const std::string waits =
      fmt::format("is in a deadlock: {} needs the whole {}, but", meeting.primitive, in_wave ? "wave" : "block");
  Fault fault;
  if (absent == threads) {
    fault = {fmt::format("{} the block's {} threads leave this wave short", waits, threads)};
  } else if (threads_[absent].ended) {
    fault = {fmt::format("{} thread {} has ended", waits, absent)};
  } else {
    const Meeting& other = threads_[absent].meeting;
    fault = {fmt::format("{} thread {} waits at {}", waits, absent, other.primitive), other.site};
  }
  return {fault, index_, waiter, meeting.site};
}

void Block::refuse_primitive(std::string_view primitive) const {
  fault("uses {}, which {} lacks", primitive, target().arch);
}

void Block::refuse_divergence(int other) const {
  const Meeting& theirs = threads_[other].meeting;
  throw Fault{fmt::format("diverges: it is at {}, but thread {} is at {} elsewhere",
                          threads_[thread()].meeting.primitive, other, theirs.primitive),
              theirs.site};
}

void Block::refuse_endless_loop() {
  fault("is in a deadlock or an endless loop: it has made {} accesses and met no other thread", kMostAccessesInATurn);
}

}  // namespace tilewright::emu
