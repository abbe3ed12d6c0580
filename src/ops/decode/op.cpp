#include "ops/attention/attention_op.h"
#include "ops/attention/gpu_kernel.h"
#include "ops/attention/simd_kernel.h"

namespace tilewright {

const Op& decode_op() {
  using namespace attention;
  static const DecodeKernel kMatrix("decode_matrix", matrix_tiling());
  static const DecodeKernel kPortable("decode_portable", portable_tiling());
  static const AttentionOp kOp("decode", size_key("q_len", 1, "1"), {&kMatrix, &kPortable, &simd_kernel()});
  return kOp;
}

}  // namespace tilewright
