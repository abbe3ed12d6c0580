#pragma once

// A `gemm` in which each row meets the b of its own expert.
//
// With layout=contiguous, the experts share the rows, in any order and with no padding needed. With layout=masked, a,
// a_scales and out have a leading dimension of experts, and each has room for max_rows.
namespace tilewright::grouped_gemm {

enum Operand {
  kA,           // [rows, k]; masked: [experts, rows, k]
  kB,           // [experts, n, k]
  kAScales,     // FP8 only: fp32 [rows, ceil(k / block)]; masked: [experts, rows, ceil(k / block)]
  kBScales,     // FP8 only: fp32 [experts, ceil(n / block), ceil(k / block)]
  kOut,         // [rows, n]; masked: [experts, rows, n]. Rows that are not in use are left alone.
  kRowExperts,  // contiguous: int32 [rows]; a row whose expert doesn't exist, such as -1, is not in use
  kRowCounts,   // masked: int32 [experts], how many of each one's rows are in use
};

enum Size { kRows };

}  // namespace tilewright::grouped_gemm
