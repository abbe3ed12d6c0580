#include <vector>

#include "plan/registry.h"

namespace tilewright {

#define TW_OP(name) \
  namespace name {  \
  const Op& op();   \
  }
#include "op_list.inc"
#undef TW_OP

std::span<const Op* const> all_ops() {
  static const std::vector<const Op*> kOps{
#define TW_OP(name) &name::op(),
#include "op_list.inc"  // NOLINT(readability-duplicate-include)
#undef TW_OP
  };
  return kOps;
}

}  // namespace tilewright
