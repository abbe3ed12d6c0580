#include <algorithm>
#include <numeric>

#include "ops/attention/gpu/launch_cost.h"
#include "ops/attention/gpu/tiling.h"
#include "ops/common/gather_cost.h"
#include "ops/common/hopper_launch.h"
#include "templates/attention/hopper/args.h"

namespace tilewright::attention {
namespace {

using Layout = tw::HopperAttentionLayout;

constexpr int kMaxGroups = 2;

Layout layout_of(const Shape& shape, const Params& params) {
  const auto get = [&](const char* name) { return static_cast<int>(params.at(name)); };
  return {shape.head_dim, shape.v_dim, shape.v_in_k, get("tile_rows"), get("tile_keys"), get("stages")};
}

bool may_use_tma(const Shape& shape) { return !shape.slots && shape.align == 16 && shape.kv_dtype == shape.dtype; }

// What a computing thread holds of sums, scores and rounded weights.
int data_registers(const Layout& layout) {
  return layout.group_panels() * Layout::kPanelColumns / 2 + layout.tile_keys / 2 + layout.tile_keys / 4;
}

// The rest of a thread's registers go to its rows' masks and softmax, and to its place in the work.
constexpr int kMaxDataRegisters = 176;

// The most keys, and then the most stages, that fit.
Layout largest_layout(const Shape& shape, int tile_rows, const Target& target) {
  Layout layout{};
  for (const int tile_keys : {128, 64, 32}) {
    for (const int stages : {4, 3, 2}) {
      layout = {shape.head_dim, shape.v_dim, shape.v_in_k, tile_rows, tile_keys, stages};
      if (layout.shared_bytes() <= target.shared_bytes && data_registers(layout) <= kMaxDataRegisters) return layout;
    }
  }
  return layout;
}

tw::Overlap default_overlap(const Layout& layout) {
  // Overlap holds two tiles of keys that are also values, which would leave no slot to load into.
  if (layout.column_groups() > 1 || (layout.v_in_k && layout.stages == 2)) return tw::kNoOverlap;
  if (layout.row_groups() == 1) return tw::kOverlapSoftmax;
  // It also holds scores and weights at once, which beside the widest sums spills some of two warpgroups' registers.
  return data_registers(layout) < kMaxDataRegisters ? tw::kOverlapInTurns : tw::kNoOverlap;
}

// The keys in a box of TMA; 0 if they are gathered, as when a box would break the swizzle.
int box_keys_of(const Shape& shape, const Params& params) {
  const int keys = std::gcd(shape.page, static_cast<int>(params.at("tile_keys")));
  return params.at("tma") != 0 && keys % tw::kSwizzleRows == 0 ? keys : 0;
}

double computing_cycles(const Layout& layout, int64_t overlap, const Target& target) {
  constexpr double kWaitCycles = 200;
  const double scores = layout.tile_rows * layout.tile_keys;
  const double multiplying =
      scores * (layout.q_panels() + layout.v_panels()) * Layout::kPanelColumns / target.rates.wgmma;
  const double softmax = kSoftmaxInstructions * scores / kLaneInstructionsPerCycle + kWaitCycles;
  // What overlap leaves of the shorter of the two.
  const double exposed = overlap == tw::kOverlapInTurns ? 0.4 : overlap == tw::kOverlapSoftmax ? 0.6 : 1;
  return std::max(multiplying, softmax) + exposed * std::min(multiplying, softmax);
}

double estimated_cycles(const Shape& shape, const Params& params, const Target& target) {
  // For the keys, and as many for the values.
  constexpr int kProducerWaves = 2;
  const Layout layout = layout_of(shape, params);
  const double computing = computing_cycles(layout, params.at("overlap"), target);
  const bool uses_tma = box_keys_of(shape, params) != 0;
  const bool is_asynchronous = shape.kv_dtype == shape.dtype && shape.align == 16;
  return launch_cycles(shape, {layout.tile_rows, layout.tile_keys, 1}, target, [&](int, double from_memory) {
    const double latency = load_latency(from_memory);
    const double waiting =
        uses_tma ? latency / (layout.stages - (layout.v_in_k ? 1 : 0.5))
                 : gather_cycles(layout.tile_keys, layout.k_panels(), is_asynchronous, latency) / kProducerWaves;
    return overlapped(computing, waiting, loading_cycles(layout.tile_keys * shape.key_bytes(), from_memory, target));
  });
}

Params params_of(const Shape& shape, const Layout& layout) {
  return {{"tile_rows", layout.tile_rows},
          {"tile_keys", layout.tile_keys},
          {"stages", layout.stages},
          {"overlap", default_overlap(layout)},
          {"tma", may_use_tma(shape) ? 1 : 0},
          {"persistent", 1},
          {"prefetch", 0}};
}

struct HopperLaunch {
  void operator()(const tw::AttentionArgs& attention, int64_t work_items, Stream stream) const {
    tw::HopperAttentionArgs args{.attention = attention,
                                 .work_items = static_cast<int>(work_items),
                                 .blocks = static_cast<int>(std::min(work_items, max_blocks))};
    if (box_keys != 0) add_maps(args);
    device.launch(function, args.blocks, &args, sizeof args, stream);
  }

  // Keys are gathered if no map can describe the cache, as when it has no pages.
  void add_maps(tw::HopperAttentionArgs& args) const {
    const auto describe = [&](const tw::CacheView& cache, int values) {
      return panel_map(cache.data, shape.kv_dtype, values,
                       {{shape.kv_heads, cache.head_stride},
                        {shape.page, cache.slot_stride, box_keys},
                        {args.attention.pages, cache.page_stride}});
    };
    const TensorMapDescription k = describe(args.attention.k, shape.head_dim);
    const TensorMapDescription v = describe(args.attention.v, shape.v_dim);
    if (why_unencodable(k) != nullptr || why_unencodable(v) != nullptr) return;
    args.box_keys = box_keys;
    args.k = device.encode(k);
    if (!shape.v_in_k) args.v = device.encode(v);
  }

  Device& device;
  Function function;
  Shape shape;
  int box_keys;
  int64_t max_blocks;
};

class HopperTiling final : public Tiling {
 public:
  Tier tier() const override { return Tier::hopper; }

  std::vector<ParameterSpec> parameters() const override {
    return {{"tile_rows", {64, 128}}, {"tile_keys", {32, 64, 96, 128}},
            {"stages", {2, 3, 4}},    {"overlap", {tw::kNoOverlap, tw::kOverlapSoftmax, tw::kOverlapInTurns}},
            {"tma", {0, 1}},          {"persistent", {0, 1}},
            {"prefetch", {0, 1}}};
  }

  Params default_params(const Shape& shape, int64_t rows, const Target& target) const override {
    Params narrow = params_of(shape, largest_layout(shape, tw::kWarpgroupRows, target));
    const Layout layout = largest_layout(shape, 2 * tw::kWarpgroupRows, target);
    if (rows <= tw::kWarpgroupRows || layout.groups() > kMaxGroups || layout.shared_bytes() > target.shared_bytes)
      return narrow;
    // Two warpgroups are faster for each row, but a small batch of their tiles leaves most of the card idle.
    Params wide = params_of(shape, layout);
    return estimated_cycles(shape, wide, target) <= estimated_cycles(shape, narrow, target) ? wide : narrow;
  }

  std::optional<double> estimated_cost(const Shape& shape, const Params& params, const Target& target) const override {
    return estimated_cycles(shape, params, target);
  }

  std::optional<std::string> why_unsupported(const Shape& shape, const Params& params, const Target&) const override {
    const Layout layout = layout_of(shape, params);
    if (layout.groups() > kMaxGroups) {
      return fmt::format("{} rows of {} values would need {} warpgroups; the limit is {}", layout.tile_rows,
                         shape.v_dim, layout.groups(), kMaxGroups);
    }
    if (const int registers = data_registers(layout); registers > kMaxDataRegisters) {
      return fmt::format("a thread would hold {} values; the limit is {}", registers, kMaxDataRegisters);
    }
    if (params.at("overlap") != tw::kNoOverlap && layout.column_groups() > 1) {
      return fmt::format("overlap needs a v_dim of at most {}", tw::kMaxWgmmaColumns);
    }
    if (params.at("overlap") == tw::kOverlapInTurns && layout.row_groups() == 1) {
      return "taking turns needs 128 rows in a tile";
    }
    if (params.at("tma") != 0 && !may_use_tma(shape)) {
      return "TMA needs a block table, a 16-bit cache and an alignment of 16";
    }
    if (params.at("prefetch") > params.at("tma")) return "only TMA prefetches";
    return std::nullopt;
  }

  KernelSource source(Spec spec, const Shape& shape, const Params& params, const Target&) const override {
    const Layout layout = layout_of(shape, params);
    spec.integer("kTileRows", layout.tile_rows).integer("kTileKeys", layout.tile_keys);
    spec.integer("kStages", layout.stages).integer("kOverlap", params.at("overlap"));
    spec.flag("kTma", may_use_tma(shape)).flag("kPrefetch", params.at("prefetch") != 0);
    return {"attention_hopper",
            "templates/attention/hopper/kernel.h",
            "AttentionHopper",
            spec,
            tw::hopper_threads(layout.groups()),
            layout.shared_bytes(),
            Tier::hopper};
  }

  int deep_keys(const Params& params, const Target&) const override {
    return static_cast<int>(params.at("tile_keys") * (params.at("stages") + 1));
  }

  int resident_blocks(const Shape&, const Params&, const Target&) const override { return 1; }

  // A tile has at least 64 rows, of which a short sequence fills few.
  const Tiling& decode_tiling() const override { return matrix_tiling(); }

  MainLaunch bind(const Shape& shape, const Params& params, Device& device, Function function) const override {
    return HopperLaunch{
        .device = device,
        .function = function,
        .shape = shape,
        .box_keys = box_keys_of(shape, params),
        .max_blocks = params.at("persistent") != 0 ? resident_clusters(1, params, device.info()) : INT64_MAX};
  }
};

}  // namespace

const Tiling& hopper_tiling() {
  static const HopperTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::attention
