#include "ops/gemm/portable/config.h"

namespace tilewright::gemm {

PortableConfig default_portable_config(const Workload& workload) {
  constexpr PortableConfig kSmallM{.rows = 2, .columns = 2, .waves = 4};
  constexpr PortableConfig kLargeM{.rows = 8, .columns = 4, .waves = 4};
  const tw::Format& weights = workload.shape.b_format;
  if (!weights.is_packed() && !weights.scales_whole_rows()) {
    return workload.typical_rows() <= kSmallM.rows ? kSmallM : kLargeM;
  }
  // With no scales of a in the loop, there are registers for 16 rows, which then read the weights once. Packed weights
  // have a panel for each wave, so smaller blocks spread them more evenly.
  const bool few_rows = !workload.shape.deterministic && workload.rows <= kSmallM.rows;
  if (weights.is_packed()) return {.rows = few_rows ? kSmallM.rows : 16, .columns = 4, .waves = 2};
  return few_rows ? kSmallM : PortableConfig{.rows = 16, .columns = 4, .waves = 4};
}

}  // namespace tilewright::gemm
