#pragma once

// Converts block-FP8 codes and their scales from one format to the other. Both outputs may be their inputs' memory.
//
//   convert_fp8:m=M,k=K   optional: dtype (e4m3fn; or e4m3fnuz, fp8), out_dtype (fp8; or e4m3fn, e4m3fnuz),
//                                   block (128; or 32, 64), scales (row; or column), weights (0), align
namespace tilewright::convert_fp8 {

enum Operand {
  kCodes,      // [m, k]
  kScales,     // fp32, shaped as in `quantize`
  kOutCodes,   // [m, k]
  kOutScales,  // fp32, shaped as kScales
};

enum Size { kM };

}  // namespace tilewright::convert_fp8
