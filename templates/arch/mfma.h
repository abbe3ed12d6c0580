#pragma once

#include "templates/common/memory.h"
#include "templates/common/wave.h"

// AMD's matrix tier; mma_sync.h says what the names mean.
namespace tw {

// An MFMA result lies like its B operand. With the operands swapped, a sum lies like a left operand, as on NVIDIA, and
// a lane holds one row of it:
//
//   row      lane % 16
//   columns  4 * (lane / 16) + {0, 1, 2, 3}
struct Mma {
  using Fp8 = e4m3fnuz;
  using Operand = Words<8>;

  static constexpr int kRows = 1;
  static constexpr int kColumns = 4;
  static constexpr int kRun = 4;

  struct Sum {
    float at[kRows][kColumns];
  };

  static TW_DEVICE int row(int /*i*/) { return lane_index() % 16; }
  static TW_DEVICE int column(int j) { return lane_index() / 16 * 4 + j; }

  static TW_DEVICE float row_max(float value) { return wave_max<16, 64>(value); }
  static TW_DEVICE float row_sum(float value) { return wave_sum<16, 64>(value); }

  static TW_DEVICE Operand load(const char* tile, int pitch) {
    return load_aligned<8>(tile + lane_index() % 16 * pitch + lane_index() / 16 * 8);
  }

  // CDNA2 and CDNA3 have no transposing load.
  static TW_DEVICE Operand load_transposed(const char* tile, int pitch) {
    Operand operand{};
    TW_UNROLL
    for (int j = 0; j < kColumns; ++j) {
      operand.word[j / 2] |= load_aligned<2>(tile + column(j) * pitch + row(0) * 2).word[0] << (j % 2 * 16);
    }
    return operand;
  }

  template <class T>
  static TW_DEVICE Operand to_operand(const Sum& sum) {
    return pack<T, kColumns>(sum.at[0]);
  }

  template <class T>
  static TW_DEVICE void multiply(Sum& sum, const Operand& left, const Operand& right) {
    mfma<T>(sum.at[0], right, left);
  }
};

struct Loader {
  static constexpr bool kAsynchronous = false;

  static TW_DEVICE void issue(char* to, const char* from, bool present) {
    store_aligned<16>(to, load_bytes<16, 16>(from, present ? 16 : 0));
  }
  static TW_DEVICE void commit() {}
  template <int Pending>
  static TW_DEVICE void wait() {}
};

}  // namespace tw
