#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace tilewright {

struct ChildResult {
  bool ok = false;
  std::string text;  // what the task returned; or what it threw, or how its process died
};

// Runs task(0) to task(count - 1), each in a forked copy of this process, `at_once` at a time. `finish` is called here,
// in the tasks' order. The process must have no other thread.
void run_in_children(size_t count, int at_once, const std::function<std::string(size_t)>& task,
                     const std::function<void(size_t, ChildResult)>& finish);

}  // namespace tilewright
