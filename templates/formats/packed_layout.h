#pragma once

#include "templates/common/types.h"
#include "templates/formats/format.h"

// How 4-bit weights lie in memory, for host and device. It is the same on every device, so packed weights can be copied
// from one to another.
//
// A matrix is a list of panels of 16 rows. Whatever lies past N or K has an element of 0 and a scale of 0 bits.
//
//   elements     [steps of 32 along K][4 words][16 rows]   uint32
//   scales       [groups][16 rows]                         the format's type
//   zero points  [groups][16 rows]                         uint8, if the format has them
//   row scales   [16 rows]                                 fp32, likewise
//
// Word t of a step has four pairs. Pair j is columns 8 * j + 2 * t and the next, in nibbles j and j + 4. So a shift and
// a mask put a pair into the halves of a register, where mma.sync and wgmma want it from lane t of a quad. On a CPU, a
// vector of words has a row in each lane.
namespace tw {

constexpr int kPanelRows = 16;
constexpr int kPackedStep = 32;
constexpr int kStepWords = 4;  // of each row
constexpr int kStepBytes = kStepWords * kPanelRows * kSizeOf<uint32>;
constexpr int kMinPackedGroup = 16;
constexpr int kMaxPackedGroup = 128;

// The format in which `given` is packed: its groups are 16, 32, 64 or 128 long, and any others have their scales
// repeated. The last may end past K.
constexpr Format as_packed(Format given) {
  const int bits = given.scales_whole_rows() ? kMaxPackedGroup : given.group | kMaxPackedGroup;
  given.granularity = Granularity::group;
  given.group = bits & -bits;
  return given;
}

// Offsets count bytes from the start of a panel. Each part begins at a multiple of 16.
struct PackedLayout {
  Format format;  // from as_packed
  int k;

  constexpr int steps() const { return ceil_div(k, kPackedStep); }
  constexpr int groups() const { return ceil_div(steps() * kPackedStep, format.group); }
  constexpr int scale_bytes() const { return format.scale_type == ScaleType::half ? 2 : 1; }

  static constexpr int64 word(int step, int t, int row) {
    return int64{step} * kStepBytes + (t * kPanelRows + row) * kSizeOf<uint32>;
  }
  // The word that has a column, and its first bit there.
  static constexpr int64 word_of(int row, int column) { return word(column / kPackedStep, column % 8 / 2, row); }
  static constexpr int shift_of(int column) { return column % kPackedStep / 8 * 4 + column % 2 * 16; }

  constexpr int64 scale(int group, int row) const {
    return word(steps(), 0, 0) + (int64{group} * kPanelRows + row) * scale_bytes();
  }
  constexpr int64 zero(int group, int row) const { return scale(groups(), 0) + int64{group} * kPanelRows + row; }
  constexpr int64 row_scale(int row) const { return zero(format.zeros ? groups() : 0, 0) + row * kSizeOf<fp32>; }
  // Whole cache lines.
  constexpr int64 panel_bytes() const { return round_up<int64>(row_scale(format.row_scales ? kPanelRows : 0), 64); }
};

}  // namespace tw
