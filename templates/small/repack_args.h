#pragma once

#include "templates/formats/packed_layout.h"
#include "templates/small/args.h"

namespace tw::repack {

// A block takes this many panels, and steps of them, at a time. A warp then reads whole sectors of a matrix that lies
// row by row, and the block reads whole sectors of one that lies the other way.
constexpr int kTilePanels = 4;
constexpr int kTileSteps = kMaxPackedGroup / kPackedStep;

struct Args {
  View values, scales, zero_points, row_scales, out;  // each has a leading dimension of experts here
  PackedLayout packed;
  int experts, n;
  int scale_span;  // the values of a row that share one of `scales`

  constexpr int panels() const { return ceil_div(n, kPanelRows); }
  constexpr int64 tiles_down() const { return ceil_div(panels(), kTilePanels); }
  constexpr int64 tiles_across() const { return ceil_div(packed.steps(), kTileSteps); }
  constexpr int64 tiles() const { return experts * tiles_down() * tiles_across(); }
};

}  // namespace tw::repack
