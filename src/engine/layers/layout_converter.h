#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/run/model_builder.h"

namespace tilewright {

// Which of a step's rows a rank holds. The attention groups' rows lie end to end, so each layout's are a run within
// those of the one before it. For 4 ranks in 2 groups, with 3 rows and 4:
//
//   row          0 1 2 3 4 5 6
//   replicated   all ranks....
//   grouped      0,1.. 2,3....
//   scattered    0 0 1 2 2 3 3
enum class Layout { replicated, grouped, scattered };

// Rows of [hidden] values, on one rank.
struct HiddenStates {
  Tensor buffer;                        // for the rows of all groups, each in its own place
  std::span<const int64_t> group_rows;  // how many each group has
  Layout layout = Layout::grouped;
  // The ranks that hold the same rows each have a partial sum, as after a row-parallel GEMM.
  bool is_partial = false;
};

// Moves hidden states between layouts, in place, by all-reduce, reduce-scatter and all-gather.
class LayoutConverter {
 public:
  LayoutConverter(ModelBuilder& builder, int64_t hidden);

  // Those that this rank holds.
  Tensor rows_of(const HiddenStates& x) const { return rows_of(x, x.layout, rank_); }
  // Those that any rank would hold in any layout.
  Tensor rows_of(const HiddenStates& x, Layout layout, int64_t rank) const;
  // All ranks call it together. The result is not partial.
  HiddenStates operator()(const Queue& queue, HiddenStates x, Layout to) const;

 private:
  // The ranks that hold the same rows as this one.
  Range holders(Layout layout) const;
  // For each of the holders, its scattered rows.
  std::vector<Tensor> shards_of(const HiddenStates& x, Layout layout) const;
  void reduce_scatter(const Queue& queue, const HiddenStates& x) const;

  int64_t ranks_, group_ranks_, rank_;
  // Only where sums must not depend on a row's place, and the communicator's might.
  const Operation* add_ = nullptr;
  const Tensor* partial_sums_ = nullptr;
};

}  // namespace tilewright
