#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backends/emu/fault.h"

namespace tilewright::emu {

using tw::emu::WgmmaType;

// The arithmetic of one wgmma, and the layouts of its registers.
class TensorCore {
 public:
  static constexpr int kRows = 64;
  static constexpr int kMaxColumns = 256;

  void begin(WgmmaType type, int columns) {
    type_ = type;
    columns_ = columns;
  }

  // These take MatrixDescriptor's lists of offsets into `shared`.
  void load_a(const char* shared, std::span<const uint32_t> chunks);
  void load_b(const char* shared, std::span<const uint32_t> chunks, bool is_mn_major);
  // The four words of one thread of the warpgroup.
  void load_a_from_registers(int thread, const void* words);

  void multiply();
  void store_accumulator(int thread, float* acc, bool accumulate) const;

 private:
  static constexpr int kMaxDepth = 32;
  // Not a power of two, or a column's elements would all fall in a few sets of the cache.
  static constexpr int kPitch = kMaxColumns + 16;

  // Calls `action` with the Decoder of the type.
  template <class Action>
  void with_decoder(const Action& action) const;

  WgmmaType type_ = WgmmaType::bf16;
  int columns_ = 0;
  alignas(64) std::array<std::array<float, kMaxDepth>, kRows> a_{};
  alignas(64) std::array<std::array<float, kPitch>, kMaxDepth> b_{};
  alignas(64) std::array<std::array<float, kPitch>, kRows> product_{};
};

}  // namespace tilewright::emu
