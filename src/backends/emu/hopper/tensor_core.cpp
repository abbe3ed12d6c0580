#include "backends/emu/hopper/tensor_core.h"

#include <bit>
#include <cstring>

#include "backends/emu/fragments.h"

namespace tilewright::emu {
namespace {

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));

// Calls `store` with the index and the value of each element of a chunk.
template <class Decode, class Store>
__attribute__((always_inline)) inline void upcast(const Decode& decode, const void* chunk, const Store& store) {
  std::array<uint32_t, 4> words;
  std::memcpy(words.data(), chunk, sizeof words);
#pragma GCC unroll 16
  for (int i = 0; i < 4 * Decode::kPack; ++i) store(i, decode(words[i / Decode::kPack], i % Decode::kPack));
}

// Every product is exact in float, so fusing it with the addition changes nothing. They are summed in the order of K.
template <class Vector, class A, class B, class Product>
__attribute__((always_inline)) inline void multiply_in(const A& a, const B& b, int depth, int columns,
                                                       Product& product) {
  constexpr int kRowsAtOnce = 8;
  for (size_t row = 0; row < a.size(); row += kRowsAtOnce) {
    for (int column = 0; column < columns; column += sizeof(Vector) / sizeof(float)) {
      Vector partial[kRowsAtOnce]{};
      for (int k = 0; k < depth; ++k) {
        Vector right;
        std::memcpy(&right, &b[k][column], sizeof right);
#pragma GCC unroll 8
        for (int i = 0; i < kRowsAtOnce; ++i) partial[i] += a[row + i][k] * right;
      }
#pragma GCC unroll 8
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const Vector acc = partial[i];
        std::memcpy(&product[row + i][column], &acc, sizeof acc);
      }
    }
  }
}

#ifdef __x86_64__
template <class... Operands>
__attribute__((target("avx2,fma"))) void multiply_with_avx2(Operands&... operands) {
  multiply_in<Floats8>(operands...);
}
#endif

}  // namespace

template <class Action>
void TensorCore::with_decoder(const Action& action) const {
  switch (type_) {
    case WgmmaType::bf16: return action(Decoder<DType::bf16>());
    case WgmmaType::fp16: return action(Decoder<DType::fp16>());
    case WgmmaType::e4m3fn: return action(Decoder<DType::e4m3fn>());
  }
}

void TensorCore::load_a(const char* shared, std::span<const uint32_t> chunks) {
  with_decoder([&]<class Decode>(const Decode decode) {
    for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
      float* to = &a_[chunk / 2][chunk % 2 * 4 * Decode::kPack];
      upcast(decode, shared + chunks[chunk], [&](int i, float value) { to[i] = value; });
    }
  });
}

void TensorCore::load_b(const char* shared, std::span<const uint32_t> chunks, bool is_mn_major) {
  with_decoder([&]<class Decode>(const Decode decode) {
    constexpr int kElements = 4 * Decode::kPack;
    if (is_mn_major) {
      for (size_t chunk = 0, k = 0; chunk < chunks.size(); ++k) {
        for (int column = 0; column < columns_; column += kElements) {
          upcast(decode, shared + chunks[chunk++], [&](int i, float value) { b_[k][column + i] = value; });
        }
      }
      return;
    }
    for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
      upcast(decode, shared + chunks[chunk],
             [&](int i, float value) { b_[chunk % 2 * kElements + i][chunk / 2] = value; });
    }
  });
}

// Each wave has 16 rows of A and of the accumulator, laid out as for mma.sync. Further columns take further registers.
void TensorCore::load_a_from_registers(int thread, const void* words) {
  with_decoder([&]<class Decode>(const Decode decode) {
    upcast(decode, words, [&](int i, float value) {
      const auto [row, k] = MmaSyncLayout::a(thread % kHopperWaveSize, i / Decode::kPack);
      a_[thread / kHopperWaveSize * MmaSyncLayout::kM + row][k * Decode::kPack + i % Decode::kPack] = value;
    });
  });
}

void TensorCore::multiply() {
  const int depth = type_ == WgmmaType::e4m3fn ? kMaxDepth : kMaxDepth / 2;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return multiply_with_avx2(a_, b_, depth, columns_, product_);
  }
#endif
  multiply_in<Floats4>(a_, b_, depth, columns_, product_);
}

void TensorCore::store_accumulator(int thread, float* acc, bool accumulate) const {
  const auto first_of = [&](int value) {
    const auto [row, column] = MmaSyncLayout::d(thread % kHopperWaveSize, value);
    return &product_[thread / kHopperWaveSize * MmaSyncLayout::kM + row][column];
  };
  const float* upper = first_of(0);
  const float* lower = first_of(2);
  const uint32_t kept = type_ == WgmmaType::e4m3fn ? kFp8AccumulatorBits : ~0U;
  for (int column = 0; column < columns_; column += MmaSyncLayout::kN, acc += 4) {
    Floats4 values{};
    if (accumulate) std::memcpy(&values, acc, sizeof values);
    values += Floats4{upper[column], upper[column + 1], lower[column], lower[column + 1]};
    const Quad bits = std::bit_cast<Quad>(values) & kept;
    std::memcpy(acc, &bits, sizeof bits);
  }
}

}  // namespace tilewright::emu
