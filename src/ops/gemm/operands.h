#pragma once

// out = a * transpose(b), accumulated in FP32.
namespace tilewright::gemm {

enum Operand {
  kA,        // [m, k]
  kB,        // [n, k]
  kAScales,  // FP8 only: fp32 [m, ceil(k / block)]
  kBScales,  // FP8 only: fp32 [ceil(n / block), ceil(k / block)]
  kOut,      // [m, n]
};

enum Size { kM };

}  // namespace tilewright::gemm
