#pragma once

#include <string>

namespace tilewright {

// Appends a problem that had no tuned entry of its own to the file that TILEWRIGHT_RECORD_MISSES names, if it names
// one and the line isn't there yet. Several processes may share the file. A failure is only a warning.
void record_miss(const std::string& problem_line);

}  // namespace tilewright
