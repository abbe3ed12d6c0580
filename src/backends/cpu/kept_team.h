#pragma once

#include <functional>

namespace tilewright::cpu {

// Calls `launches` on this thread, while the other threads of one team stand by for its parallel loops. Each loop then
// starts in a fraction of the time that a team of its own would take, and never waits for a thread that has no core.
// The others spin, so `launches` should not block. What it throws is passed on.
void keep_team(int threads, const std::function<void()>& launches);

}  // namespace tilewright::cpu
