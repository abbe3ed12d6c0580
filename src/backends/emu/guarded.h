#pragma once

#include <exception>
#include <utility>

#include "backends/emu/block.h"

// Where the kernel called the hook.
#define TW_CALLER __builtin_return_address(0)

namespace tilewright::emu {

// The kernel's frames can't be unwound, so a fault ends here, and its thread never resumes.
template <class Action>
__attribute__((always_inline)) inline auto guarded(Site site, const Action& action) {
  Block& block = Block::current();
  try {
    return action(block, site);
  } catch (Fault& fault) {
    block.note_fault(std::move(fault), site);
  } catch (const std::exception& error) {
    block.note_fault({fmt::format("cannot be emulated: {}", error.what())}, site);
  }
  block.abandon();
}

}  // namespace tilewright::emu
