#include <array>

#include "ops/attention/attention_op.h"
#include "ops/attention/gpu_kernel.h"

namespace tilewright {

const Op& attention_op() {
  using namespace attention;
  static const std::array kGpuKernels{
      unified_kernel("attention_hopper", hopper_tiling(), matrix_tiling()),
      unified_kernel("attention_matrix", matrix_tiling(), matrix_tiling()),
      unified_kernel("attention_portable", portable_tiling(), portable_tiling()),
  };
  static const AttentionOp kOp("attention", list_key("q_lens"), with_simd_kernel(kGpuKernels));
  return kOp;
}

}  // namespace tilewright
