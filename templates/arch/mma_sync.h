#pragma once

#include "templates/common/tile_layout.h"
#include "templates/common/wave.h"

// NVIDIA's matrix tier. mfma.h defines the same names for AMD, so that kernels never name a lane.
namespace tw {

// Multiplies tiles of 16 rows: sum[r][c] += left[r] . right[c]. The whole wave takes part in every call.
//
// A lane holds two rows of the sum, and two runs of two columns in each:
//
//   rows     lane / 4, and 8 more
//   columns  2 * (lane % 4) + {0, 1}, and 8 more
struct Mma {
  using Fp8 = e4m3fn;         // what the instruction takes, where kHasFp8Mma
  using Operand = Words<16>;  // 16 rows of kDepthBytes
  using Square = Words<16>;   // 16 by 16 elements of 16 bits. Both operands of a product are of one kind.

  static constexpr int kDepthBytes = 32;
  static constexpr int kDepthRunBytes = 4;  // adjacent in a lane's share; its runs go down its rows, then a chunk on
  static constexpr int kStripBytes = 32;
  static constexpr int kRows = 2;
  static constexpr int kColumns = 4;
  static constexpr int kRun = 2;  // adjacent columns

  struct Sum {
    float at[kRows][kColumns];
  };

  static TW_DEVICE int row(int i) { return lane_index() / 4 + 8 * i; }
  static TW_DEVICE int column(int j) { return lane_index() % 4 * 2 + j / 2 * 8 + j % 2; }
  // Where a column comes if they are listed lane by lane.
  static TW_DEVICE int place_of(int column) { return column % 8 / 2 * 4 + column / 8 * 2 + column % 2; }
  // Where the lane's share of an operand's row starts.
  static TW_DEVICE int depth_byte() { return lane_index() % 4 * 4; }

  // Over the lanes that share a row.
  static TW_DEVICE float row_max(float value) { return wave_max<1, 4>(value); }
  static TW_DEVICE float row_sum(float value) { return wave_sum<1, 4>(value); }

  // It serves as either operand. `first_byte` is a multiple of kDepthBytes.
  template <class Tile>
  static TW_DEVICE Operand load(const Tile& tile, int first_row, int first_byte) {
    return ldmatrix_x4<false>(tile.at(first_row, first_byte, lane_index() % 16, lane_index() / 16 * 16));
  }

  // The same values as `load`, but in the pairs of registers that the instruction wants of a right operand.
  template <class Tile>
  static TW_DEVICE Operand load_right(const Tile& tile, int first_row, int first_byte) {
    const int lane = lane_index();
    const Words<16> m = ldmatrix_x4<false>(tile.at(first_row, first_byte, lane / 16 * 8 + lane % 8, lane / 8 % 2 * 16));
    return {{m.word[0], m.word[2], m.word[1], m.word[3]}};
  }

  // 16 rows of kStripBytes, transposed into right operands. Of N squares, row r of square s is the 16-bit column
  // r * N + s.
  struct Strip {
    Square square[1];
  };

  // `first_byte` is a multiple of kStripBytes.
  template <class Tile>
  static TW_DEVICE Strip load_transposed(const Tile& tile, int first_row, int first_byte) {
    const Words<16> m = ldmatrix_x4<true>(tile.at(first_row, first_byte, lane_index() % 16, lane_index() / 16 * 16));
    return {{{{m.word[0], m.word[2], m.word[1], m.word[3]}}}};
  }

  // From sm_89 on.
  static TW_DEVICE uint32 widen_pair(uint32 codes) { return widen_e4m3fn_pair(codes); }

  template <class T>
  static TW_DEVICE uint32 round_pair(float low, float high) {
    return convert_pair<T>(low, high);
  }

  // Rounds a sum to the left operand of another product.
  template <class T>
  static TW_DEVICE Square to_operand(const Sum& sum) {
    const auto& at = sum.at;
    return {{convert_pair<T>(at[0][0], at[0][1]), convert_pair<T>(at[1][0], at[1][1]),
             convert_pair<T>(at[0][2], at[0][3]), convert_pair<T>(at[1][2], at[1][3])}};
  }

  template <class T>
  static TW_DEVICE void multiply(Sum& sum, const Operand& left, const Operand& right) {
    // One instruction covers eight columns.
    TW_UNROLL
    for (int half = 0; half < 2; ++half) {
      float* upper = &sum.at[0][2 * half];
      float* lower = &sum.at[1][2 * half];
      float d[4] = {upper[0], upper[1], lower[0], lower[1]};
      mma_sync<T>(d, left, {{right.word[half], right.word[half + 2]}});
      upper[0] = d[0];
      upper[1] = d[1];
      lower[0] = d[2];
      lower[1] = d[3];
    }
  }
};

// An Mma whose left operand and sum have only eight rows, for half the work. The operands are swapped, which puts those
// rows on the instruction's narrow side. A lane holds:
//
//   rows     2 * (lane % 4) + {0, 1}
//   columns  lane / 4, and 8 more
struct NarrowMma {
  static constexpr int kRows = 2;
  static constexpr int kColumns = 2;

  struct Sum {
    float at[kRows][kColumns];
  };

  static TW_DEVICE int row(int i) { return lane_index() % 4 * 2 + i; }
  static TW_DEVICE int column(int j) { return lane_index() / 4 + 8 * j; }
  static TW_DEVICE int place_of(int column) { return column % 8 * 2 + column / 8; }

  template <class Tile>
  static TW_DEVICE Words<8> load(const Tile& tile, int first_row, int first_byte) {
    const auto word = [&](int byte) {
      return load_aligned<4>(tile.at(first_row, first_byte + byte, lane_index() / 4, Mma::depth_byte())).word[0];
    };
    return {{word(0), word(kChunkBytes)}};
  }
  template <class Tile>
  static TW_DEVICE Mma::Operand load_right(const Tile& tile, int first_row, int first_byte) {
    return Mma::load(tile, first_row, first_byte);
  }

  template <class T>
  static TW_DEVICE void multiply(Sum& sum, const Words<8>& left, const Mma::Operand& right) {
    float d[4] = {sum.at[0][0], sum.at[1][0], sum.at[0][1], sum.at[1][1]};
    mma_sync<T>(d, right, left);
    sum = {{{d[0], d[2]}, {d[1], d[3]}}};
  }
};

// Copies from global to shared memory, at addresses that are multiples of the size.
struct Loader {
  // If not, copies are better staged in registers.
  static constexpr bool kAsynchronous = true;

  // Writes zeros, and reads nothing, unless `present`.
  template <int Bytes = kChunkBytes>
  static TW_DEVICE void issue(char* to, const char* from, bool present) {
    cp_async<Bytes>(to, from, present ? Bytes : 0);
  }
  // The same into registers.
  template <int Bytes>
  static TW_DEVICE Words<Bytes> load(const char* row, uint64 offset, bool present) {
    return present ? load_aligned<Bytes>(row + offset) : Words<Bytes>{};
  }
  static TW_DEVICE void commit() { cp_async_commit(); }
  // For this thread's copies, except those of its last `Pending` commits.
  template <int Pending>
  static TW_DEVICE void wait() {
    cp_async_wait<Pending>();
  }
};

// Only CDNA's waves take turns.
struct Turns;

}  // namespace tw
