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
  static constexpr int kRows = 2;
  static constexpr int kColumns = 4;
  static constexpr int kRun = 2;  // adjacent columns

  struct Sum {
    float at[kRows][kColumns];
  };

  static TW_DEVICE int row(int i) { return lane_index() / 4 + 8 * i; }
  static TW_DEVICE int column(int j) { return lane_index() % 4 * 2 + j / 2 * 8 + j % 2; }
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

  // `first_byte` is a multiple of 32.
  template <class Tile>
  static TW_DEVICE Square load_transposed(const Tile& tile, int first_row, int first_byte) {
    const int lane = lane_index();
    return ldmatrix_x4<true>(tile.at(first_row, first_byte, lane / 16 * 8 + lane % 8, lane / 8 % 2 * 16));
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

// Copies from global to shared memory, 16 aligned bytes at a time.
struct Loader {
  // If not, copies are better staged in registers.
  static constexpr bool kAsynchronous = true;

  // Writes zeros, and reads nothing, unless `present`.
  static TW_DEVICE void issue(char* to, const char* from, bool present) { cp_async<16>(to, from, present ? 16 : 0); }
  static TW_DEVICE void commit() { cp_async_commit(); }
  // For this thread's copies, except those of its last `Pending` commits.
  template <int Pending>
  static TW_DEVICE void wait() {
    cp_async_wait<Pending>();
  }
};

}  // namespace tw
