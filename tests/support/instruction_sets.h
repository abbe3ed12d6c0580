#pragma once

#include <gtest/gtest.h>

#include "backends/cpu/machine.h"
#include "backends/cpu/targets.h"

namespace tilewright::test {

// Calls `action` once for each instruction set that this machine can run, with the simd tier dispatching to it. Open
// devices inside the action, since a device names its instruction set when it opens.
template <class Action>
void for_each_instruction_set(const Action& action) {
  struct Restorer {
    ~Restorer() { hwy::SetSupportedTargetsForTest(0); }
  } restorer;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    SCOPED_TRACE(cpu::instruction_set());
    action();
  }
}

}  // namespace tilewright::test
