#include "backends/emu/matrix_unit.h"

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "backends/emu/fragments.h"

namespace tilewright::emu {
namespace {

using Floats = float __attribute__((vector_size(16)));

// MFMA 16x16: each run of 16 lanes takes a quarter of K, and four rows of D.
struct MfmaLayout {
  static constexpr int kLanes = 64, kM = 16, kN = 16, kWordsOfA = 2;
  static constexpr OperandWord a(int lane, int word) { return {lane % 16, lane / 16 * 2 + word}; }
  static constexpr OperandWord b(int lane, int word) { return a(lane, word); }
  static constexpr Cell d(int lane, int value) { return {lane / 16 * 4 + value, lane % 16}; }
};

constexpr int kWordsOfK = 8;
constexpr int kWordsOfB = 2;

// Every product is exact in float. They are summed in the order of K, and the accumulator comes last.
template <class Layout, DType Type>
void multiply_as(const Registers& a, const Registers& b, Registers& acc) {
  const Decoder<Type> decode;
  constexpr int kPack = Decoder<Type>::kPack;
  constexpr int kK = kWordsOfK * kPack;
  constexpr int kVectors = Layout::kN / 4;
  float left[Layout::kM][kK];
  alignas(Floats) float right[kK][Layout::kN];
  for (int lane = 0; lane < Layout::kLanes; ++lane) {
#pragma GCC unroll 16
    for (int i = 0; i < Layout::kWordsOfA * kPack; ++i) {
      const auto [row, k] = Layout::a(lane, i / kPack);
      left[row][k * kPack + i % kPack] = decode(a[lane][i / kPack], i % kPack);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kWordsOfB * kPack; ++i) {
      const auto [column, k] = Layout::b(lane, i / kPack);
      right[k * kPack + i % kPack][column] = decode(b[lane][i / kPack], i % kPack);
    }
  }

  // Eight accumulators at a time stay in registers and hide the latency of an addition.
  constexpr int kRows = 8 / kVectors;
  float product[Layout::kM][Layout::kN];
  for (int row = 0; row < Layout::kM; row += kRows) {
    Floats partial[8]{};
    for (int k = 0; k < kK; ++k) {
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        Floats columns;
        std::memcpy(&columns, &right[k][i % kVectors * 4], sizeof columns);
        partial[i] += left[row + i / kVectors][k] * columns;
      }
    }
    std::memcpy(&product[row], partial, sizeof partial);
  }

  for (int lane = 0; lane < Layout::kLanes; ++lane) {
    const auto at = [&](int value) { return product[Layout::d(lane, value).row][Layout::d(lane, value).column]; };
    acc[lane] = std::bit_cast<Quad>(std::bit_cast<Floats>(acc[lane]) + Floats{at(0), at(1), at(2), at(3)});
  }
}

void truncate_accumulator(Registers& acc) {
  for (int lane = 0; lane < MmaSyncLayout::kLanes; ++lane) acc[lane] &= kFp8AccumulatorBits;
}

Registers without_subnormals(const Registers& operand, DType type) {
  using Halves = uint16_t __attribute__((vector_size(16)));
  const uint16_t exponent = type == DType::bf16 ? 0x7f80 : 0x7c00;
  Registers flushed;
  for (int lane = 0; lane < kMaxWaveSize; ++lane) {
    const auto halves = std::bit_cast<Halves>(operand[lane]);
    flushed[lane] = operand[lane] & std::bit_cast<Quad>((halves & exponent) != 0);
  }
  return flushed;
}

template <DType Type>
void multiply_mfma(MatrixRules rules, const Registers& a, const Registers& b, Registers& acc) {
  if (!rules.flushes_subnormals) return multiply_as<MfmaLayout, Type>(a, b, acc);
  multiply_as<MfmaLayout, Type>(without_subnormals(a, Type), without_subnormals(b, Type), acc);
}

}  // namespace

std::string_view name_of(MatrixOp op) {
  constexpr std::array<std::string_view, 6> kNames{"mma_sync<bf16>", "mma_sync<fp16>", "mma_sync<e4m3fn>",
                                                   "mfma<bf16>",     "mfma<fp16>",     "mfma<e4m3fnuz>"};
  return kNames[static_cast<size_t>(op)];
}

bool has_matrix_op(const Target& target, MatrixOp op) {
  const bool has_mma_sync = target.matrix_unit.family == MatrixUnit::Family::mma_sync;
  const bool has_mfma = target.matrix_unit.family == MatrixUnit::Family::mfma;
  switch (op) {
    case MatrixOp::mma_bf16:
    case MatrixOp::mma_fp16: return has_mma_sync;
    // Later cards accept it even where it is not native.
    case MatrixOp::mma_e4m3fn: return has_mma_sync && target.has(Feature::fp8_conversion);
    case MatrixOp::mfma_bf16:
    case MatrixOp::mfma_fp16: return has_mfma;
    case MatrixOp::mfma_e4m3fnuz: break;
  }
  return has_mfma && target.has(Feature::fp8_mma) && target.fp8_format == DType::e4m3fnuz;
}

MatrixRules matrix_rules(const Target& target) { return {.flushes_subnormals = target.has(Feature::flushing_mma)}; }

void multiply(MatrixOp op, MatrixRules rules, const Registers& a, const Registers& b, Registers& acc) {
  switch (op) {
    case MatrixOp::mma_bf16: return multiply_as<MmaSyncLayout, DType::bf16>(a, b, acc);
    case MatrixOp::mma_fp16: return multiply_as<MmaSyncLayout, DType::fp16>(a, b, acc);
    case MatrixOp::mma_e4m3fn: multiply_as<MmaSyncLayout, DType::e4m3fn>(a, b, acc); return truncate_accumulator(acc);
    case MatrixOp::mfma_bf16: return multiply_mfma<DType::bf16>(rules, a, b, acc);
    case MatrixOp::mfma_fp16: return multiply_mfma<DType::fp16>(rules, a, b, acc);
    case MatrixOp::mfma_e4m3fnuz: return multiply_as<MfmaLayout, DType::e4m3fnuz>(a, b, acc);
  }
}

// Lane l gets elements 2(l % 4) and the next of row l / 4; or, transposed, of column l / 4.
void deal_matrices(const Registers& rows, bool transpose, Registers& fragments) {
  uint16_t elements[4][8][8];
  std::memcpy(elements, rows.data(), sizeof elements);
  for (int lane = 0; lane < MmaSyncLayout::kLanes; ++lane) {
    const int line = lane / 4;
    const int pair = lane % 4;
    const auto word = [&](int matrix) -> uint32_t {
      if (!transpose) return rows[8 * matrix + line][pair];
      return uint32_t{elements[matrix][2 * pair + 1][line]} << 16 | elements[matrix][2 * pair][line];
    };
    fragments[lane] = Quad{word(0), word(1), word(2), word(3)};
  }
}

}  // namespace tilewright::emu
