#pragma once

#include <algorithm>
#include <cstdint>

#include "support/arithmetic.h"

// Loops over OpenMP's threads. `threads` is the device's compute_units. `work` estimates the whole loop, as the bytes
// that it would stream from memory in the same time; small loops stay on the calling thread. Bodies must not throw.
// Nothing is allocated, once a calling thread's first team exists.
namespace tilewright::cpu {

// A core does about this many multiply-adds while it streams one byte.
constexpr int64_t kMultiplyAddsPerByte = 2;
// Below this, starting a team costs more than it saves.
constexpr int64_t kMinParallelWork = 48 << 10;

using TaskFunction = void (*)(const void* body, int64_t task, int worker);
void run_on_team(int threads, int64_t tasks, TaskFunction function, const void* body);

// Calls body(task, worker) for each task, handing them out in order to whichever thread is free. Tasks that run at the
// same time have different workers, all below `threads`, so a worker can own a part of the workspace.
template <class Body>
void parallel_tasks(int threads, int64_t tasks, int64_t work, const Body& body) {
  if (threads <= 1 || tasks <= 1 || work < kMinParallelWork) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  const TaskFunction function = [](const void* erased, int64_t task, int worker) {
    (*static_cast<const Body*>(erased))(task, worker);
  };
  run_on_team(threads, tasks, function, &body);
}

// Calls body(begin, end) for ranges that together cover [0, count).
template <class Body>
void parallel_for(int threads, int64_t count, int64_t work, const Body& body) {
  constexpr int64_t kRangesPerThread = 4;
  if (count <= 0) return;
  const int64_t length = work < kMinParallelWork ? count : ceil_div(count, threads * kRangesPerThread);
  parallel_tasks(threads, ceil_div(count, length), work,
                 [&](int64_t task, int) { body(task * length, std::min(count, (task + 1) * length)); });
}

// Threads take whole rows, so a single row starts no team.
template <class Body>
void for_rows(int threads, int64_t rows, int64_t work_per_row, const Body& body) {
  parallel_for(threads, rows, rows * work_per_row, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

}  // namespace tilewright::cpu
