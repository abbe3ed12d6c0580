#pragma once

#include "templates/common/memory.h"
#include "templates/common/tile_layout.h"
#include "templates/common/transposed_tile.h"
#include "templates/common/wave.h"

// CDNA's matrix unit, for the concepts of templates/arch/mma.h.
namespace tw {

// An MFMA result lies like its B operand. With the operands swapped, an accumulator lies like a left operand, as on
// NVIDIA, and a lane holds one row of it:
//
//   row      lane % 16
//   columns  4 * (lane / 16) + {0, 1, 2, 3}
struct Mma {
  using Fp8 = e4m3fnuz;
  using Operand = Words<16>;
  using Square = Words<8>;

  // Two instructions deep, since shared memory reaches its full rate only with 16-byte reads.
  static constexpr int kDepthBytes = 64;
  static constexpr int kDepthRunBytes = 16;
  static constexpr int kStripBytes = 128;
  static constexpr int kRows = 1;
  static constexpr int kColumns = 4;
  static constexpr int kRun = 4;
  static constexpr int kReadAhead = 8;  // of 16 cycles each
  static constexpr bool kPeelsUnmasked = true;

  struct Accumulator {
    float at[kRows][kColumns];
  };

  static TW_DEVICE int row(int /*i*/, int lane = lane_index()) { return lane % 16; }
  static TW_DEVICE int column(int j, int lane = lane_index()) { return lane / 16 * 4 + j; }
  static TW_DEVICE int place_of(int column) { return column; }
  static TW_DEVICE int depth_byte(int lane = lane_index()) { return lane / 16 * 16; }

  static TW_DEVICE char* anchor(char* shared) { return shared; }
  static TW_DEVICE int thread_afresh() {
    return static_cast<int>(static_cast<uint32>(opaque(thread_index())) % kBlockThreads);
  }

  static TW_DEVICE float row_max(float value) { return wave_max<16, 64>(value); }
  static TW_DEVICE float row_sum(float value) { return wave_sum<16, 64>(value); }

  template <IsSharedTile Tile>
  static TW_DEVICE Operand load(const Tile& tile, int first_row, int first_byte, int lane = lane_index()) {
    return load_aligned<16>(tile.at(first_row, first_byte, lane % 16, depth_byte(lane)));
  }

  template <IsSharedTile Tile>
  static TW_DEVICE Operand load_right(const Tile& tile, int first_row, int first_byte, int lane = lane_index()) {
    return load(tile, first_row, first_byte, lane);
  }

  // CDNA2 and CDNA3 have no transposing load, so a lane reads four by four elements and transposes them itself.
  struct Strip {
    Words<8> rows[kColumns];

    TW_DEVICE Square square(int s) const {
      const auto pair = [&](int upper) {
        const uint32 first = rows[upper].word[s / 2], second = rows[upper + 1].word[s / 2];
        return s % 2 == 0 ? low_halves(first, second) : high_halves(first, second);
      };
      return {{pair(0), pair(2)}};
    }
  };

  template <IsSharedTile Tile>
  static TW_DEVICE Strip load_transposed(const Tile& tile, int first_row, int first_byte, int lane) {
    Strip strip;
    TW_UNROLL
    for (int j = 0; j < kColumns; ++j)
      strip.rows[j] = load_aligned<8>(tile.at(first_row, first_byte, column(j, lane), row(0, lane) * 8));
    return strip;
  }

  struct TransposedStrip {
    Operand pairs[2];

    TW_DEVICE Square square(int s) const { return half_of(pairs[s / 2], s % 2); }
  };

  template <IsTransposedTile Tile>
  static TW_DEVICE TransposedStrip load_transposed(const Tile& tile, int first_row, int first_byte, int lane) {
    const auto pair = [&](int byte) {
      return load_aligned<16>(tile.at(first_row, first_byte, column(0, lane), row(0, lane) * 8 + byte));
    };
    return {{pair(0), pair(4)}};
  }

  // Two e4m3fnuz, numbered as for permute_bytes, as a pair of T. On gfx942.
  template <class T, uint32 First, uint32 Second>
  static TW_DEVICE uint32 upcast_bytes(uint32 low, uint32 high) {
    const float first = upcast_e4m3fnuz<First % 4>(First < 4 ? low : high);
    const float second = upcast_e4m3fnuz<Second % 4>(Second < 4 ? low : high);
    return kSame<T, fp16> ? exact_fp16_pair(first, second) : high_halves(bits_of(first), bits_of(second));
  }

  // No instruction rounds to bf16. Ties go up here, and a NaN may be lost, which takes a quarter of the work.
  template <class T>
  static TW_DEVICE Square to_operand(const Accumulator& acc) {
    if constexpr (!kSame<T, bf16>) return pack<T, kColumns>(acc.at[0]);
    const auto rounded = [&](int j) { return bits_of(acc.at[0][j]) + 0x8000U; };
    return {{high_halves(rounded(0), rounded(1)), high_halves(rounded(2), rounded(3))}};
  }

  template <class T>
  static TW_DEVICE uint32 round_pair(float low, float high) {
    if constexpr (!kSame<T, bf16>) return from_float<T>(low).bits | uint32{from_float<T>(high).bits} << 16;
    // The bits of from_float, in four instructions. They stay in the upper half, where one more takes both from.
    const auto rounded = [](float value) {
      return __builtin_isnan(value) ? 0x7fc00000U : bits_of(value) + 0x7fffU + (bits_of(value) >> 16 & 1);
    };
    return high_halves(rounded(low), rounded(high));
  }

  // To Fp8, where kHasFp8Mma.
  static TW_DEVICE uint32 quantize_pair(float low, float high) { return convert_e4m3fnuz_pair(low, high); }

  template <class T>
  static TW_DEVICE void multiply(Accumulator& acc, const Square& left, const Square& right) {
    mfma<T>(acc.at[0], right, left);
  }

  // Each instruction takes half of every lane's bytes. That reorders K, but alike in both operands.
  template <class T>
  static TW_DEVICE void multiply(Accumulator& acc, const Operand& left, const Operand& right) {
    TW_UNROLL
    for (int i = 0; i < 2; ++i) multiply<T>(acc, half_of(left, i), half_of(right, i));
  }

  // Given words, the compiler reads the first half of an FP8 operand from shared memory a second time.
  static TW_DEVICE Square half_of(const Operand& whole, int i) {
    using Halves = uint64 __attribute__((vector_size(16)));
    const uint64 bits = __builtin_bit_cast(Halves, whole)[i];
    return __builtin_bit_cast(Square, bits);
  }
};

// No instruction is narrower.
struct NarrowMma;

// Four instructions, with a column of each in every lane. A lane holds:
//
//   rows     4 * (lane / 16) + {0, 1, 2, 3}
//   columns  4 * (lane % 16) + {0, 1, 2, 3}
struct WeightMma {
  static constexpr int kHeight = 16;
  static constexpr int kWidth = 64;
  static constexpr int kRows = 4;
  static constexpr bool kHasBf16Fma = false;

  struct Accumulator {
    float at[4][kRows];
  };

  static TW_DEVICE int row(int i) { return lane_index() / 16 * 4 + i; }
  static TW_DEVICE int column() { return lane_index() % 16 * 4; }
  // A 16-byte read serves lanes of two adjacent sixteens together. With words 0 and 2, they share no bank.
  static TW_DEVICE int word() { return lane_index() / 16 % 2 * 2 + lane_index() / 32; }
  template <int Columns>
  static TW_DEVICE float row_max(float value) {
    return wave_max<1, Columns / 4>(value);
  }

  // A lane needs one word from each of a step's four chunks, so those are transposed on their way to shared memory.
  template <IsSharedTile Tile>
  static TW_DEVICE void store(const Tile& tile, int first_row, int first_byte, int row, int byte, Words<16> chunk) {
    TW_UNROLL
    for (int t = 0; t < 4; ++t) {
      char* to = place(tile, first_row, first_byte, row, byte / 64 * 64 + t * kChunkBytes);
      store_aligned<4>(to + byte / kChunkBytes % 4 * 4, {{chunk.word[t]}});
    }
  }
  template <int Fragments, IsSharedTile Tile>
  static TW_DEVICE void load(Words<8> (&halves)[Fragments][2], const Tile& tile, int first_row, int first_byte,
                             int wave_byte) {
    TW_UNROLL
    for (int m = 0; m < Fragments; ++m) {
      const Words<16> pairs = load_aligned<16>(
          place(tile, first_row + m * kHeight, first_byte, lane_index() % 16, wave_byte + word() * kChunkBytes));
      halves[m][0] = {{pairs.word[0], pairs.word[1]}};
      halves[m][1] = {{pairs.word[2], pairs.word[3]}};
    }
  }

  template <class T>
  static TW_DEVICE void multiply(Accumulator& acc, const Words<8>& activations, const Words<8> (&weights)[4]) {
    TW_UNROLL
    for (int j = 0; j < 4; ++j) mfma<T>(acc.at[j], activations, weights[j]);
  }

 private:
  // Odd lines of a row have their chunks in another order, so that the words stored to two lines share no bank.
  template <class Tile>
  static TW_DEVICE char* place(const Tile& tile, int first_row, int first_byte, int row, int byte) {
    return tile.at(first_row, first_byte, row, byte ^ (first_byte | byte) / kBankLineBytes % 2 * 2 * kChunkBytes);
  }
};

struct Loader {
  static constexpr bool kAsynchronous = false;
  static constexpr Words<16> kZeros{};
  static constexpr Words<16> kRowOfZeros[128]{};  // longer than any head

  template <int Bytes = kChunkBytes>
  static TW_DEVICE void issue(char* to, const char* from, bool present) {
    store_aligned<Bytes>(to, load<Bytes>(from, 0, present));
  }
  // Skipping a load takes a branch, so an absent one reads zeros instead.
  template <int Bytes, bool Streaming = false>
  static TW_DEVICE Words<Bytes> load(const char* row, uint64 offset, bool present) {
    return load_global<Bytes, Streaming>(as_global(present ? row + offset : reinterpret_cast<const char*>(&kZeros)));
  }
  template <int Bytes, bool Streaming>
  static TW_DEVICE Words<Bytes> load_in_row(const char* row, int offset, bool present) {
    const char* zeros = as_global(reinterpret_cast<const char*>(kRowOfZeros));
    return load_global<Bytes, Streaming>(as_global(present ? row : zeros) + offset);
  }
  // As buffer_load. Only a Loader that is not asynchronous needs it.
  template <int Bytes, bool Streaming>
  static TW_DEVICE Words<Bytes> load_in_buffer(const char* base, uint32 size, uint32 offset) {
    return buffer_load<Bytes, Streaming>(base, size, offset);
  }
  // Arguments are loaded sixteen registers at a time. If those are spilled, each use of one reloads all of them.
  static TW_DEVICE int64 hold_stride(int64 stride) {
    const auto apart = [](int64 half) { return static_cast<uint32>(wave_uniform(opaque(static_cast<int>(half)))); };
    return static_cast<int64>(uint64{apart(stride >> 32)} << 32 | apart(stride));
  }
  static TW_DEVICE void keep_order() { schedule_fence(); }
  static TW_DEVICE void commit() {}
  template <int Pending>
  static TW_DEVICE void wait() {}
};

// Lets the two halves of a block of eight waves alternate between MFMA and memory. A CU deals waves out to its four
// SIMDs in turn, so each SIMD has one wave of either half.
struct PingPong {
  static TW_DEVICE bool is_second_half() { return wave_uniform(wave_index()) >= kBlockWaves / 2; }
  static TW_DEVICE void skip_phase() { ping_pong_barrier<0>(); }
  // Arguments are loaded sixteen registers at a time. If those are spilled, each use of one reloads all of them.
  static TW_DEVICE int64 hold_stride(int64 stride) {
    const auto apart = [](int64 half) { return static_cast<uint32>(wave_uniform(opaque(static_cast<int>(half)))); };
    return static_cast<int64>(uint64{apart(stride >> 32)} << 32 | apart(stride));
  }
  static TW_DEVICE void keep_order() { schedule_fence(); }

  // Ends a memory phase, and runs an MMA phase at a higher priority.
  template <class Multiply>
  static TW_DEVICE void mma_phase(const Multiply& multiply) {
    ping_pong_barrier<1>();
    multiply();
    ping_pong_barrier<0>();
  }
};

}  // namespace tw
