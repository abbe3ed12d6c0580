#pragma once

#include "templates/common/types.h"

// How the matrix tier lays out tiles in shared memory. The host includes this too.
namespace tw {

// An operand of Mma has this many rows, and an accumulator this many rows and columns.
constexpr int kFragment = 16;
// What one thread copies, and what the swizzle moves as a whole.
constexpr int kChunkBytes = 16;
// Once across all 32 banks.
constexpr int kBankLineBytes = 128;

// A row takes whole operands of either vendor.
constexpr int tile_pitch(int row_bytes) { return round_up(row_bytes, kBankLineBytes / 2); }

// Rows lie one after another. Within each span of a row the chunks are XOR-swizzled, so that the same chunk of eight
// adjacent rows falls in different banks, and so do eight adjacent chunks:
//
//   pitch, in lines   span   chunk c of row r lies at
//   whole             128    c ^ (r % 8)
//   whole and a half  64     c ^ (r / 2 % 4); odd rows start half a line in
template <class T, int Columns>
struct SharedTile {
  using Element = T;
  static constexpr int kPitch = tile_pitch(Columns * kSizeOf<T>);
  static constexpr int kSpan = kPitch % kBankLineBytes == 0 ? kBankLineBytes : kBankLineBytes / 2;

  // A place, as a corner that the whole wave shares plus what each lane adds. `first_row` is a multiple of 8, and
  // `first_byte` shares no bit with `byte`. In this form, an unrolled loop over corners needs only one register for
  // each distinct `first_byte % kSpan`, and the rest is the instruction's offset.
  constexpr char* at(int first_row, int first_byte, int row, int byte) const {
    const int swizzle = row * kSpan / kBankLineBytes * kChunkBytes & (kSpan - 1);
    const int own = row * kPitch + (byte ^ swizzle);
    return data + (own ^ (first_byte & (kSpan - 1))) + (first_row * kPitch + (first_byte & -kSpan));
  }

  // The rows from `first_row` on, which is a multiple of 8.
  constexpr SharedTile from_row(int first_row) const { return {data + first_row * kPitch}; }

  char* data;
};

// What an Mma loads its operands from: a SharedTile, or a view of one.
template <class Tile>
concept IsSharedTile = requires(const Tile tile) {
  typename Tile::Element;
  { tile.at(0, 0, 0, 0) } -> SameAs<char*>;
};

}  // namespace tw
