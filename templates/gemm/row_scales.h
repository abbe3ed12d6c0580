#pragma once

#include "templates/common/memory.h"
#include "templates/common/wave.h"
#include "templates/formats/packed_layout.h"
#include "templates/gemm/args.h"

// The scales that serve all of K, and so can wait for the epilogue. That of a row of b scales a column of out.
namespace tw::gemm {

template <class Spec>
constexpr bool kHasRowScalesOfA = Spec::kWeights.scales_whole_rows();
template <class Spec>
constexpr bool kHasRowScalesOfB = Spec::kWeights.scales_whole_rows() || Spec::kWeights.row_scales;

// Those of the `Count` columns of out from `first` on, which count from the matrix's edge. Past the last column they
// are finite if its own is. The whole wave takes part in every call, though its lanes may ask for different columns.
template <class Spec, class Tile, int Count>
class ColumnScales {
 public:
  TW_DEVICE ColumnScales(const Args&, const Tile& tile, int /*first*/, bool /*wanted*/ = true) : tile_(tile) {}

  TW_DEVICE float of(int projection, int column) const {
    return kHasRowScalesOfB<Spec> ? *tile_.b_scales(projection, column - tile_.first_column, 1) : 1.0F;
  }

 private:
  const Tile& tile_;
};

// Packed weights have theirs in their panels. A wave reads each one once, and hands it to the lanes that ask.
template <class Spec, class Tile, int Count>
  requires(Spec::kWeights.row_scales)
class ColumnScales<Spec, Tile, Count> {
 public:
  // Unless they are `wanted`, nothing is read, and they are zero.
  TW_DEVICE ColumnScales(const Args& args, const Tile& tile, int first, bool wanted = true) : first_(first) {
    const PackedLayout layout{Spec::kWeights, args.k};
    TW_UNROLL
    for (int index = 0; index < Spec::kProjections * kPerLane; ++index) {
      const int place = index % kPerLane * kWaveSize + lane_index();
      const char* panel = tile.b_panel(index / kPerLane, first + place - tile.first_column);
      if (!wanted || place >= Count || panel == nullptr) continue;
      held_[index] = load_aligned<4>(as_global(panel + layout.row_scale((first + place) % kPanelRows))).word[0];
    }
  }

  TW_DEVICE float of(int projection, int column) const {
    const auto place = static_cast<uint32>(column - first_);
    uint32 bits = 0;
    TW_UNROLL
    for (int i = 0; i < kPerLane; ++i) {
      const uint32 offered = shuffle_xor(held_[projection * kPerLane + i], (place % kWaveSize) ^ lane_index());
      if (i == 0 || place / kWaveSize == i) bits = offered;
    }
    return float_from_bits(bits);
  }

 private:
  static constexpr int kPerLane = ceil_div(Count, kWaveSize);

  int first_;
  uint32 held_[Spec::kProjections * kPerLane] = {};
};

}  // namespace tw::gemm
