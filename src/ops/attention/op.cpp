#include "ops/attention/attention_op.h"
#include "ops/attention/gpu_kernel.h"
#include "ops/attention/simd_kernel.h"

namespace tilewright {

const Op& attention_op() {
  using namespace attention;
  static const UnifiedKernel kMatrix("attention_matrix", matrix_tiling());
  static const UnifiedKernel kPortable("attention_portable", portable_tiling());
  static const AttentionOp kOp("attention", list_key("q_lens"), {&kMatrix, &kPortable, &simd_kernel()});
  return kOp;
}

}  // namespace tilewright
