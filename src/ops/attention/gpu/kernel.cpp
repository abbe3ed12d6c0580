#include "ops/attention/gpu/kernel.h"

#include <algorithm>
#include <deque>

#include "ops/attention/gpu/launcher.h"
#include "ops/attention/gpu/split_kv.h"
#include "ops/attention/simd/kernel.h"
#include "ops/common/hopper_launch.h"
#include "support/arithmetic.h"

namespace tilewright::attention {
namespace {

constexpr int kRevision = 2;
constexpr int64_t kMaxTokensApart = 1024;
// Only probes have this parameter: their batches are too short to be balanced otherwise.
constexpr const char* kAlwaysPlans = "always_plans";

Kernel::Description describe(std::string_view op, const Tiling& tiling, std::initializer_list<ParameterSpec> more) {
  std::vector<ParameterSpec> parameters = tiling.parameters();
  parameters.insert(parameters.end(), more);
  return {kernel_name(op, tiling.tier()), tiling.tier(), kRevision, parameters};
}

// In deterministic mode, prefill and decode take one config whatever their lengths.
Params tile_defaults(const Tiling& tiling, const Shape& shape, int64_t rows, const Target& target) {
  return tiling.default_params(shape, shape.deterministic ? kFewRows : rows, target);
}

Params decode_defaults(const Tiling& tiling, const Shape& shape, int64_t rows, const Target& target) {
  Params params = tile_defaults(tiling, shape, rows, target);
  const int resident = tiling.resident_blocks(shape, params, target);
  params["blocks_per_unit"] = resident <= 4 ? resident : std::min<int64_t>(next_power_of_two(resident + 1) / 2, 16);
  params["split_keys"] = kDefaultSplitKeys;
  return params;
}

Spec problem_spec(const Shape& shape, bool splits) {
  Spec spec;
  spec.type("In", shape.dtype).type("Kv", shape.kv_dtype).type("Out", shape.out_dtype).type("Index", shape.index_dtype);
  spec.integer("kHeadDim", shape.head_dim).integer("kVDim", shape.v_dim).integer("kAlign", shape.align);
  spec.flag("kVInK", shape.v_in_k).flag("kSlots", shape.slots).flag("kSoftcap", shape.softcap != 0);
  spec.flag("kAlibi", shape.alibi).flag("kSplits", splits);
  return spec;
}

std::vector<KernelSource> decode_sources(const Tiling& tiling, const Shape& shape, const Params& params,
                                         const Target& target) {
  const KernelSource attend = tiling.source(problem_spec(shape, !shape.deterministic), shape, params, target);
  if (shape.deterministic) return {attend};
  Spec index;
  index.type("Index", shape.index_dtype).flag("kSlots", shape.slots);
  return {attend,
          {"plan_splits", "templates/attention/split_kv/plan.h", "PlanSplits", index, tw::kPlanThreads,
           tw::kPlanSharedBytes},
          {"merge_splits", "templates/attention/split_kv/merge.h", "MergeSplits",
           Spec(index).type("Out", shape.out_dtype).integer("kVDim", shape.v_dim), tw::kMergeSplitsThreads}};
}

DecodePass decode_pass(const Tiling& tiling, const Shape& shape, const Params& params, int64_t q_len, Device& device,
                       std::span<const Function> functions) {
  const bool splits = functions.size() > 1;
  return {.main = {tiling, shape, params, device, functions[0]},
          .plan = splits ? functions[1] : Function{},
          .merge = splits ? functions[2] : Function{},
          .q_len = static_cast<int>(q_len),
          .wanted_blocks = splits ? params.at("blocks_per_unit") * device.info().compute_units : 0,
          .split_keys = static_cast<int>(params.at("split_keys")),
          .always_plans = params.contains(kAlwaysPlans)};
}

// Two splits, each of which fills the pipeline.
int self_check_split_keys(const Tiling& tiling, const Params& params, const Target& target) {
  return 2 * std::max<int>(tiling.deep_keys(params, target), kDefaultSplitKeys);
}

class DecodeKernel final : public Kernel {
 public:
  explicit DecodeKernel(const Tiling& tiling)
      : Kernel(describe("decode", tiling,
                        {{"blocks_per_unit", {1, 2, 3, 4, 8, 16}}, {"split_keys", {64, 128, 256, 512, 1024}}})),
        tiling_(tiling) {}

  Params default_params(const Problem& problem, const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    return decode_defaults(tiling_, shape, int64_t{shape.decode_q_len} * shape.group(), device.target);
  }

  std::optional<double> estimated_cost(const Problem& problem, const Params& params,
                                       const DeviceInfo& device) const override {
    return tiling_.estimated_cost(Shape(problem, device.target), params, device.target);
  }

  std::optional<std::string> why_unsupported(const Problem& problem, const Params& params,
                                             const DeviceInfo& device) const override {
    return tiling_.why_unsupported(Shape(problem, device.target), params, device.target);
  }

  std::vector<KernelSource> sources(const Problem& problem, const Params& params,
                                    const DeviceInfo& device) const override {
    return decode_sources(tiling_, Shape(problem, device.target), params, device.target);
  }

  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo& device) const override {
    const int keys = self_check_split_keys(tiling_, params, device.target);
    SelfCheckCase check{self_check_problem(problem, device.target, static_cast<int>(params.at("tile_rows")), keys),
                        params};
    check.params["split_keys"] = keys / 2;
    check.params[kAlwaysPlans] = 1;
    crowd_persistent_kernel(check.params);
    return check;
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const override {
    const Shape shape(problem, device.info().target);
    return make_gpu_launcher(device, shape, {},
                             decode_pass(tiling_, shape, params, shape.decode_q_len, device, functions));
  }

 private:
  const Tiling& tiling_;
};

// The most tokens of a sequence that goes through split decode; 0 for none.
int64_t tokens_apart(const Params& params) { return params.at("decode_apart"); }

int64_t usual_tokens(const Shape& shape) {
  std::vector<int64_t> q_lens = shape.q_lens;
  const auto median = q_lens.begin() + (shape.sequences() - 1) / 2;
  std::ranges::nth_element(q_lens, median);
  return std::max<int64_t>(*median, 1);
}

int64_t default_tokens_apart(const Shape& shape, const Params& params, const DeviceInfo& device) {
  // From about here, one block for a whole sequence would outlast the rest of the launch.
  constexpr int64_t kLongSequence = 1024;
  if (shape.deterministic || shape.longest_kv() < kLongSequence) return 0;
  const int64_t tiles = ceil_div(shape.tokens() * shape.group(), params.at("tile_rows")) * shape.kv_heads;
  const int64_t usual = usual_tokens(shape);
  // Most sequences have few rows, or the batch has too few tiles to fill the card.
  if (usual <= kMaxTokensApart && (usual * shape.group() <= kFewRows || tiles < device.compute_units)) {
    return next_power_of_two(usual);
  }
  return shape.sequences() > 1 ? 1 : 0;
}

class UnifiedKernel final : public Kernel {
 public:
  explicit UnifiedKernel(const Tiling& tiling)
      : Kernel(describe("attention", tiling,
                        {{"decode_apart", {0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, kMaxTokensApart}}})),
        tiling_(tiling),
        decode_tiling_(tiling.decode_tiling()) {}

  Params default_params(const Problem& problem, const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    Params params = tile_defaults(tiling_, shape, shape.longest_query() * shape.group(), device.target);
    params["decode_apart"] = default_tokens_apart(shape, params, device);
    return params;
  }

  std::optional<double> estimated_cost(const Problem& problem, const Params& params,
                                       const DeviceInfo& device) const override {
    // The tiling's model knows nothing of the decode pass, so this only steers the tuner from limits that suit no one.
    constexpr double kUnsuitable = 8;
    const Shape shape(problem, device.target);
    const std::optional<double> cost = tiling_.estimated_cost(shape, params, device.target);
    const int64_t apart = tokens_apart(params);
    const bool suits = apart <= 1 || apart == next_power_of_two(usual_tokens(shape));
    return cost && !suits ? *cost * kUnsuitable : cost;
  }

  std::optional<std::string> why_unsupported(const Problem& problem, const Params& params,
                                             const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    if (shape.deterministic && tokens_apart(params) != 0) return "deterministic mode has one kernel for all rows";
    return tiling_.why_unsupported(shape, params, device.target);
  }

  std::vector<KernelSource> sources(const Problem& problem, const Params& params,
                                    const DeviceInfo& device) const override {
    const Target& target = device.target;
    const Shape shape(problem, target);
    std::vector<KernelSource> all;
    if (tokens_apart(params) != 0) {
      all = decode_sources(decode_tiling_, shape, apart_params(shape, params, target), target);
    }
    // A small tile is built as decode would build it, so that one binary serves both.
    const bool splits = &tiling_ == &decode_tiling_ && !shape.deterministic && params.at("tile_rows") <= kFewRows;
    all.insert(all.begin(), tiling_.source(problem_spec(shape, splits), shape, params, target));
    return all;
  }

  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo& device) const override {
    const Target& target = device.target;
    const Shape shape(problem, target);
    int keys = tiling_.deep_keys(params, target);
    int64_t rows = params.at("tile_rows");
    // A higher limit would reach no other code.
    const int64_t apart = std::min(tokens_apart(params), ceil_div(kFewRows, shape.group()));
    if (apart != 0) {
      keys = std::max(keys, self_check_split_keys(decode_tiling_, apart_params(shape, params, target), target));
      // One sequence must be too long for the decode pass.
      rows = std::max(rows, (apart - 1) * shape.group());
    }
    SelfCheckCase check{self_check_problem(problem, target, static_cast<int>(rows), keys), params};
    check.params["decode_apart"] = apart;
    check.params[kAlwaysPlans] = 1;
    crowd_persistent_kernel(check.params);
    return check;
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const override {
    const DeviceInfo& info = device.info();
    const Shape shape(problem, info.target);
    std::optional<DecodePass> decode;
    if (tokens_apart(params) != 0) {
      decode = decode_pass(decode_tiling_, shape, apart_params(shape, params, info.target), tokens_apart(params),
                           device, functions.subspan(1));
      decode->always_plans = params.contains(kAlwaysPlans);
    }
    return make_gpu_launcher(device, shape, Pass(tiling_, shape, params, device, functions[0]), decode);
  }

 private:
  Params apart_params(const Shape& shape, const Params& params, const Target& target) const {
    return decode_defaults(decode_tiling_, shape, std::min(tokens_apart(params) * shape.group(), kFewRows), target);
  }

  const Tiling& tiling_;
  const Tiling& decode_tiling_;
};

// Call it once for each op.
template <class OpKernel>
std::vector<const Kernel*> on_every_tier() {
  static std::deque<OpKernel> gpu_kernels;
  std::vector<const Kernel*> all;
  for (const Tiling* tiling : all_tilings()) all.push_back(&gpu_kernels.emplace_back(*tiling));
  all.push_back(&simd_kernel());
  return all;
}

}  // namespace

std::vector<const Kernel*> decode_kernels() { return on_every_tier<DecodeKernel>(); }

std::vector<const Kernel*> unified_kernels() { return on_every_tier<UnifiedKernel>(); }

}  // namespace tilewright::attention
