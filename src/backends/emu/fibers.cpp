#include "backends/emu/fibers.h"

#include "support/arithmetic.h"

namespace tilewright::emu {
namespace {

using tw::emu::kStackBytes;

// The largest page size of any host.
constexpr size_t kGuardBytes = 64 << 10;

// Stacks are aligned alike, so without this their tops would all compete for the same sets of the cache.
size_t stagger(int fiber) { return static_cast<size_t>(fiber) * 1088 % (32 << 10); }

}  // namespace

Fibers::Fibers() : stacks_((kMaxClusterThreads + 1) * kStackBytes) {}

char* Fibers::stack_of(int fiber) const {
  const int64_t first = round_up(reinterpret_cast<intptr_t>(stacks_.start()), kStackBytes);
  return reinterpret_cast<char*>(first) + fiber * kStackBytes;
}

char* Fibers::top_of(int fiber) const { return stack_of(fiber) + kStackBytes - stagger(fiber); }

void Fibers::enter(Transfer from) {
  Fibers& self = *static_cast<Fibers*>(from.data);
  self.contexts_[self.previous_] = from.fctx;
  self.body_();
}

void Fibers::run(int count, void (*body)()) {
  for (; open_stacks_ < count; ++open_stacks_) {
    Reservation::open(stack_of(open_stacks_) + kGuardBytes, kStackBytes - kGuardBytes);
  }
  body_ = body;
  front_ = back_ = 0;
  for (int fiber = 0; fiber < count; ++fiber) {
    const size_t height = top_of(fiber) - stack_of(fiber);
    contexts_[fiber] = boost::context::detail::make_fcontext(top_of(fiber), height - kGuardBytes, enter);
    wake_last(fiber);
  }
  suspend();
}

}  // namespace tilewright::emu
