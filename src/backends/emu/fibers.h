#pragma once

#include <array>
#include <boost/context/detail/fcontext.hpp>
#include <cstdint>

#include "backends/emu/fault.h"
#include "backends/emu/reservation.h"

namespace tilewright::emu {

// The threads of one cluster, taking turns on one thread of the host. They use Boost's bare contexts, which switch from
// fiber to fiber directly and can be abandoned after a fault; a boost::context::fiber would unwind the kernel's frames.
class Fibers {
 public:
  Fibers();

  // Returns when no fiber is ready, or one calls `abandon`. `body` must end by suspending for good.
  void run(int count, void (*body)());

  int current() const { return current_; }
  // Whether `address` is on the stack of the calling fiber.
  static bool is_local(const void* address) {
    return (reinterpret_cast<uintptr_t>(address) ^ reinterpret_cast<uintptr_t>(__builtin_frame_address(0))) <
           tw::emu::kStackBytes;
  }

  // Above all of the fiber's locals.
  char* top_of(int fiber) const;

  void wake_first(int fiber) { ready_[--front_ % kMaxClusterThreads] = fiber; }
  void wake_last(int fiber) { ready_[back_++ % kMaxClusterThreads] = fiber; }

  // Lets the others run until this one is woken and its turn comes.
  __attribute__((always_inline)) void suspend() {
    const int next = front_ == back_ ? kHost : ready_[front_++ % kMaxClusterThreads];
    if (next != current_) switch_to(next);
  }

  [[noreturn]] void abandon() {
    switch_to(kHost);
    __builtin_unreachable();
  }

 private:
  using Context = boost::context::detail::fcontext_t;
  using Transfer = boost::context::detail::transfer_t;
  static constexpr int kHost = kMaxClusterThreads;

  // A context comes to exist only as it is left, so the one that is entered stores it.
  __attribute__((always_inline)) void switch_to(int next) {
    previous_ = current_;
    current_ = next;
    const Transfer from = boost::context::detail::jump_fcontext(contexts_[next], this);
    contexts_[previous_] = from.fctx;
  }

  static void enter(Transfer from);
  char* stack_of(int fiber) const;

  Reservation stacks_;
  int open_stacks_ = 0;
  void (*body_)() = nullptr;
  int current_ = kHost;
  int previous_ = kHost;
  uint32_t front_ = 0;
  uint32_t back_ = 0;
  std::array<int, kMaxClusterThreads> ready_{};
  std::array<Context, kMaxClusterThreads + 1> contexts_{};
};

}  // namespace tilewright::emu
