#pragma once

#include "templates/formats/packed_layout.h"
#include "templates/gemm/args.h"

// What the host and the portable tier's GEMM agree on.
namespace tw::gemm {

// The adjacent values of K that a lane multiplies at once.
constexpr int kPortableRun = 8;

// How a wave partitions the weights. Each lane has `columns` of out, and takes a span of K at a time.
struct PortableLayout {
  Format weights;
  int columns;

  // Packed rows are interleaved, so reads are coalesced if a wave has a whole panel.
  constexpr int wave_columns() const { return weights.is_packed() ? kPanelRows : columns; }
  constexpr int lanes_across() const { return wave_columns() / columns; }
  // Whole steps and groups, so that no two lanes read the same bytes.
  constexpr int span() const { return weights.is_packed() ? max(weights.group, kPackedStep) : kPortableRun; }
  constexpr int tile_k(int wave_size) const { return wave_size / lanes_across() * span(); }
  // A block's waves go on until they have whole runs, and a whole scale block of out.
  constexpr int tile_n(int waves, int out_block) const {
    return max(waves * wave_columns(), max(out_block, kPartialRun));
  }
};

}  // namespace tw::gemm
