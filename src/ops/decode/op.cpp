#include "ops/attention/attention_op.h"
#include "ops/attention/gpu/kernel.h"

namespace tilewright::decode {

const Op& op() {
  using namespace attention;
  static const AttentionOp kOp("decode", size_key("q_len", 1, "1"), decode_kernels());
  return kOp;
}

}  // namespace tilewright::decode
