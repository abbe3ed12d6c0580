#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/run/blueprint.h"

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
struct Activation {
  Tensor room;                          // for the rows of all groups, each in its own place
  std::span<const int64_t> group_rows;  // how many each group has
  Layout layout = Layout::grouped;
  // The ranks that hold the same rows each have one term of their values, as after a product over a split width.
  bool is_partial = false;
};

// Moves activations between layouts, in place.
class LayoutConverter {
 public:
  LayoutConverter(Blueprint& blueprint, int64_t hidden);

  // Those that this rank holds.
  Tensor rows_of(const Activation& x) const { return rows_of(x, x.layout, rank_); }
  // Those that any rank would hold in any layout.
  Tensor rows_of(const Activation& x, Layout layout, int64_t rank) const;
  // All ranks call it together. The result is not partial.
  Activation operator()(const Queue& queue, Activation x, Layout to) const;

 private:
  // The ranks that hold the same rows as this one.
  Range holders(Layout layout) const;
  // For each of the holders, its scattered rows.
  std::vector<Tensor> parts_of(const Activation& x, Layout layout) const;
  void sum_and_scatter(const Queue& queue, const Activation& x) const;

  int64_t ranks_, group_ranks_, rank_;
  // Only where sums must not depend on a row's place, and the communicator's might.
  const Operation* add_ = nullptr;
  const Tensor* terms_ = nullptr;
};

}  // namespace tilewright
