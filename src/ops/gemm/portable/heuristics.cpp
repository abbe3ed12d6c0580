#include "ops/gemm/portable/config.h"

namespace tilewright::gemm {

PortableConfig default_portable_config(const Workload& workload) {
  constexpr PortableConfig kSmallM{.rows = 2, .columns = 2, .waves = 4};
  constexpr PortableConfig kLargeM{.rows = 8, .columns = 4, .waves = 4};
  return workload.typical_rows() <= kSmallM.rows ? kSmallM : kLargeM;
}

}  // namespace tilewright::gemm
