#pragma once

#include "templates/common/types.h"

// Where checkpoints keep 4-bit elements and zero points, for host and device. `n` is an output and `k` an input.
//
//          elements                         zero points                scales
//   rows   uint8 [N, K / 2], even k low     uint8 [N, groups]          [N, groups]
//   awq    int32 [K, N / 8], interleaved    int32 [groups, N / 8]      [groups, N]
//   gptq   int32 [K / 8, N], low first      int32 [groups, N / 8]      [groups, N]
//
// compressed-tensors' int32 [N, K / 8] has the bytes of `rows`.
namespace tw {

enum class CheckpointLayout : int {
  rows,
  awq,
  gptq,
  gptq_v2,  // differs from gptq only in its zero points
};

constexpr int kNibblesInWord = 8;

// Four bits of a matrix of int32.
struct NibblePlace {
  int row, column, shift;

  constexpr uint32 read(uint32 word) const { return word >> shift & 0xfU; }
};

// Output j of eight is in nibble (0, 4, 1, 5, 2, 6, 3, 7)[j] for AWQ, and in nibble j for GPTQ.
constexpr int shift_of_output(CheckpointLayout layout, int n) {
  const int j = n % kNibblesInWord;
  return 4 * (layout == CheckpointLayout::awq ? j / 2 + j % 2 * 4 : j);
}

// In `qweight`. This and the next two are not for `rows`.
constexpr NibblePlace element_place(CheckpointLayout layout, int n, int k) {
  if (layout == CheckpointLayout::awq) return {k, n / kNibblesInWord, shift_of_output(layout, n)};
  return {k / kNibblesInWord, n, k % kNibblesInWord * 4};
}

// In `qzeros`.
constexpr NibblePlace zero_place(CheckpointLayout layout, int n, int group) {
  return {group, n / kNibblesInWord, shift_of_output(layout, n)};
}

// GPTQ's first format stores one less. GPTQModel subtracts from the whole word, so a zero point of 0 borrows from the
// next output's.
constexpr uint32 zero_point_of(CheckpointLayout layout, NibblePlace place, uint32 word) {
  return place.read(layout == CheckpointLayout::gptq ? word + 0x11111111U : word);
}

}  // namespace tw
