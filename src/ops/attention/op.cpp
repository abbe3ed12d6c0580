#include "ops/attention/attention_op.h"
#include "ops/attention/gpu/kernel.h"

namespace tilewright::attention {

const Op& op() {
  static const AttentionOp kOp("attention", list_key("q_lens"), unified_kernels());
  return kOp;
}

}  // namespace tilewright::attention
