#include "ops/attention/portable/config.h"

namespace tilewright::attention {

KernelSource PortableConfig::source(Spec spec, const Shape& shape, const Target& target) const {
  return {.entry = "attention_portable",
          .header = "templates/attention/portable/kernel.h",
          .class_name = "attention::PortableKernel",
          .spec = spec.integer("kTileRows", tile_rows),
          .threads = target.wave_size,
          .shared_bytes = tw::attention::portable_shared_bytes(tile_rows, shape.head_dim, target.wave_size)};
}

}  // namespace tilewright::attention
