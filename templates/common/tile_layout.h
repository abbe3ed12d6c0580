#pragma once

#include "templates/common/types.h"

// How the matrix tier lays out tiles in shared memory. The host includes this too.
namespace tw {

// An operand of Mma has this many rows, of this many bytes.
constexpr int kFragment = 16;
constexpr int kFragmentBytes = 32;

// Rows lie an odd number of 16-byte chunks apart, so that any eight in a row fall in different banks.
constexpr int tile_pitch(int row_bytes) { return round_up(row_bytes, kFragmentBytes) + 16; }

}  // namespace tw
