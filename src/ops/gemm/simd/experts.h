#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "backends/cpu/scratch.h"
#include "ops/gemm/simd/args.h"

namespace tilewright::gemm::simd {

// The rows of each expert, in a workspace.
class ExpertRows {
 public:
  ExpertRows(cpu::Scratch& scratch, int experts, int64_t max_rows)
      : experts_(experts), starts_(scratch.take<int32_t>(experts + 1)), rows_(scratch.take<int32_t>(max_rows)) {}

  // A stable counting sort. Rows are left out if expert_of(row) is not from 0 to experts - 1.
  template <class ExpertOf>
  void sort(int64_t rows, const ExpertOf& expert_of) const {
    const auto exists = [&](int64_t expert) { return expert >= 0 && expert < experts_; };
    std::fill_n(starts_, experts_ + 1, 0);
    for (int64_t row = 0; row < rows; ++row) {
      if (const int64_t expert = expert_of(row); exists(expert)) ++starts_[expert];
    }
    // These are the ends for now; placing the rows from the back turns them into starts.
    std::partial_sum(starts_, starts_ + experts_ + 1, starts_);
    for (int64_t row = rows - 1; row >= 0; --row) {
      if (const int64_t expert = expert_of(row); exists(expert)) rows_[--starts_[expert]] = static_cast<int32_t>(row);
    }
  }

  int64_t count(int expert) const { return starts_[expert + 1] - starts_[expert]; }
  RowMap of(int expert, int divisor = 1) const { return {rows_, starts_[expert], divisor}; }
  int64_t total() const { return starts_[experts_]; }
  RowMap all() const { return {rows_}; }

 private:
  int experts_;
  int32_t* starts_;
  int32_t* rows_;
};

}  // namespace tilewright::gemm::simd
