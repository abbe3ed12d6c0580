#include <array>

#include "ops/attention/attention_op.h"
#include "ops/attention/gpu_kernel.h"

namespace tilewright {

const Op& decode_op() {
  using namespace attention;
  static const std::array kGpuKernels{
      decode_kernel("decode_hopper", hopper_tiling()),
      decode_kernel("decode_matrix", matrix_tiling()),
      decode_kernel("decode_portable", portable_tiling()),
  };
  static const AttentionOp kOp("decode", size_key("q_len", 1, "1"), with_simd_kernel(kGpuKernels));
  return kOp;
}

}  // namespace tilewright
