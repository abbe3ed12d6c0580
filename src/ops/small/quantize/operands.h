#pragma once

// Quantises to block FP8, as `gemm` takes it: x is close to codes * scale.
//
//   quantize:m=M,k=K   optional: dtype (bf16; or fp16, fp32), out_dtype (fp8; or e4m3fn, e4m3fnuz), eps (0), pow2 (0),
//                                block (128; or 32, 64), scales (row; or column), weights (0), align
namespace tilewright::quantize {

enum Operand {
  kX,       // [m, k]
  kCodes,   // FP8 [m, k]
  kScales,  // fp32 [m, ceil(k / block)]; weights=1: [ceil(m / block), ceil(k / block)], and m is exact, not a bound
};

enum Size { kM };

}  // namespace tilewright::quantize
