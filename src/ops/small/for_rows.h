#pragma once

#include "backends/cpu/parallel.h"

namespace tilewright::cpu {

// Threads take whole rows, so a single row starts no team. `work_per_row` is as in parallel.h.
template <class Body>
void for_rows(int threads, int64_t rows, int64_t work_per_row, const Body& body) {
  parallel_for(threads, rows, rows * work_per_row, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

}  // namespace tilewright::cpu
