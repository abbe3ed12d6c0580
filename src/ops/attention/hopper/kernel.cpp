#include <algorithm>
#include <numeric>

#include "ops/attention/hopper/config.h"
#include "ops/common/hopper_launch.h"

namespace tilewright::attention {
namespace {

// Leaves the keys to be gathered if no tensor map can describe the cache, as when it has no pages.
void add_tensor_maps(tw::attention::HopperArgs& args, const Shape& shape, int box_keys, Device& device) {
  const int slots = shape.is_unpaged() ? args.attention.batch.index_entries : shape.page;
  const auto describe = [&](const tw::attention::CacheView& cache, int values) {
    return panel_map(cache.data, shape.kv_dtype, values,
                     {{shape.kv_heads, cache.head_stride},
                      {slots, cache.slot_stride, box_keys},
                      {args.attention.pages, cache.page_stride}});
  };
  const TensorMapDescription k = describe(args.attention.k, shape.head_dim);
  const TensorMapDescription v = describe(args.attention.v, shape.v_dim);
  if (why_unencodable(k) != nullptr || why_unencodable(v) != nullptr) return;
  args.box_keys = tw::Divisor::of(box_keys);
  args.k = device.encode(k);
  if (!shape.v_in_k) args.v = device.encode(v);
}

}  // namespace

int HopperConfig::box_keys(const Shape& shape) const {
  const int keys = std::gcd(shape.page, tile_keys);
  return tma != 0 && keys % tw::kSwizzleRows == 0 ? keys : 0;
}

KernelSource HopperConfig::source(Spec spec, const Shape& shape, const Target&) const {
  spec.integer("kTileRows", tile_rows).integer("kTileKeys", tile_keys).integer("kStages", stages);
  spec.integer("kOverlap", overlap).flag("kTma", supports_tma(shape)).flag("kPrefetch", prefetch != 0);
  return {.entry = "attention_hopper",
          .header = "templates/attention/hopper/kernel.h",
          .class_name = "attention::HopperKernel",
          .spec = spec,
          .threads = tw::hopper_threads(layout(shape).groups()),
          .shared_bytes = layout(shape).shared_bytes(),
          .tier = kTier};
}

MainLaunch HopperConfig::bind(const Shape& shape, Device& device, Function function) const {
  return
      [shape, &device, function, keys = box_keys(shape)](const tw::attention::AttentionArgs& attention, Stream stream) {
        tw::attention::HopperArgs args{.attention = attention};
        if (keys != 0) add_tensor_maps(args, shape, keys, device);
        device.launch(function, attention.blocks, &args, sizeof args, stream);
      };
}

}  // namespace tilewright::attention
