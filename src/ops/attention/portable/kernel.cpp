#include "ops/attention/gpu/tiling.h"
#include "templates/attention/args.h"

namespace tilewright::attention {
namespace {

class PortableTiling final : public Tiling {
 public:
  Tier tier() const override { return Tier::portable; }
  std::vector<ParameterSpec> parameters() const override { return {{"tile_rows", {1, 2, 4, 8}}}; }

  Params default_params(const Shape&, int64_t rows, const Target&) const override {
    return {{"tile_rows", rows == 1 ? 1 : 4}};
  }

  std::optional<std::string> why_unsupported(const Shape&, const Params&, const Target&) const override { return {}; }

  KernelSource source(Spec spec, const Shape& shape, const Params& params, const Target& target) const override {
    const auto rows = static_cast<int>(params.at("tile_rows"));
    return {"attention_portable", "templates/attention/portable/kernel.h",
            "AttentionPortable",  spec.integer("kTileRows", rows),
            target.wave_size,     tw::portable_attention_shared_bytes(rows, shape.head_dim, target.wave_size)};
  }

  int deep_keys(const Params&, const Target& target) const override { return 2 * target.wave_size; }
  // A block is a single wave.
  int resident_blocks(const Shape&, const Params&, const Target&) const override { return 16; }
};

}  // namespace

const Tiling& portable_tiling() {
  static const PortableTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::attention
