#include "ops/attention/gpu/kernel.h"

#include <algorithm>

#include "ops/attention/gpu/launcher.h"
#include "ops/attention/hopper/config.h"
#include "ops/attention/matrix/config.h"
#include "ops/attention/portable/config.h"
#include "ops/attention/simd/kernel.h"
#include "ops/common/hopper_launch.h"
#include "support/arithmetic.h"

namespace tilewright::attention {
namespace {

constexpr int kRevision = 3;

template <class... Configs>
Params joined(const Configs&... configs) {
  Params params;
  (params.merge(params_of(configs)), ...);
  return params;
}

template <class Main, class OpConfig>
SelfCheckCase self_check_with(Problem problem, const Main& main, const OpConfig& op) {
  SelfCheckCase check{std::move(problem), joined(main, op, SelfCheckConfig{.few_runs = 1})};
  crowd_persistent_kernel(check.params);
  return check;
}

// In deterministic mode, prefill and decode take one config whatever their lengths.
template <class Main>
Main main_defaults(const Shape& shape, int64_t rows, const Target& target) {
  return Main::defaults(shape, shape.deterministic ? kFewRows : rows, target);
}

// The members of ProblemSpec, in templates/attention/spec.h.
Spec problem_spec(const Shape& shape, bool split_kv) {
  Spec spec;
  spec.type("In", shape.dtype).type("Kv", shape.kv_dtype).type("Out", shape.out_dtype).type("Index", shape.index_dtype);
  spec.integer("kHeadDim", shape.head_dim).integer("kVDim", shape.v_dim).integer("kAlign", shape.align);
  spec.flag("kVInK", shape.v_in_k).flag("kSlots", shape.has_slots()).flag("kSoftcap", shape.softcap != 0);
  spec.flag("kUnpaged", shape.is_unpaged()).flag("kPacked", shape.index == KeyIndex::packed);
  spec.flag("kTokenMask", shape.token_mask).flag("kNewKeys", shape.new_keys);
  spec.integer("kQuantizedBlock", shape.quantizes() ? shape.block : 0).flag("kPow2", shape.quantizes() && shape.pow2);
  spec.flag("kAlibi", shape.alibi).flag("kSparse", shape.is_sparse()).flag("kSplitKv", split_kv);
  return spec;
}

// Enough keys to use every stage, and then one again.
int keys_to_wrap_pipeline(const BlockTile& tile) { return tile.keys * (tile.stages + 1); }

template <class Main>
Pass bind_pass(const Main& main, const Shape& shape, const Params& params, Device& device, Function function) {
  if constexpr (requires { &Main::bind; }) {
    return {main.bind(shape, device, function), main.tile_rows,
            main.persistent != 0 ? resident_clusters(1, params, device.info()) : INT64_MAX};
  } else {
    return {[&device, function](const tw::attention::AttentionArgs& args, Stream stream) {
              device.launch(function, args.blocks, &args, sizeof args, stream);
            },
            main.tile_rows};
  }
}

// A main kernel, as split-KV decode uses it.
template <MainConfig Main>
struct SplitDecode {
  static SplitDecode from(const Params& params) {
    return {config_from<Main>(params), config_from<DecodeConfig>(params)};
  }

  static SplitDecode defaults(const Shape& shape, int64_t rows, const Target& target) {
    const Main main = main_defaults<Main>(shape, rows, target);
    return {main, {.blocks_per_unit = main.tile(shape, target).resident, .split_keys = kDefaultSplitKeys}};
  }

  KernelSource source(const Shape& shape, const Target& target) const {
    return main.source(problem_spec(shape, !shape.deterministic), shape, target);
  }

  // Of a self-check's longest sequence, which all of its runs then share.
  int self_check_keys(const Shape& shape, const Target& target) const {
    const BlockTile tile = main.tile(shape, target);
    return SplitPolicy::kSelfCheckTeams * keys_to_wrap_pipeline(tile) + tile.keys;
  }

  DecodePass bind(const Shape& shape, int q_len, const Params& params, Device& device, Function function) const {
    DecodePass pass{.main = bind_pass(main, shape, params, device, function), .q_len = q_len};
    if (shape.deterministic) return pass;
    const DeviceInfo& card = device.info();
    pass.policy.emplace(shape, main.tile(shape, card.target), decode, card.target, card.compute_units);
    if (config_from<SelfCheckConfig>(params).few_runs != 0) pass.policy->crowd();
    return pass;
  }

  Main main;
  DecodeConfig decode;
};

// `decode` has no such parameter, so there it is 0.
int decode_tokens(const Params& params) { return config_from<UnifiedConfig>(params).decode_apart; }

template <MainConfig Main>
class GpuKernel : public Kernel {
 public:
  GpuKernel(std::string_view op, const std::vector<ParameterSpec>& own)
      : Kernel({kernel_name(op, Main::kTier), Main::kTier, kRevision, after_main(own)}) {}

  std::optional<double> estimated_cost(const Problem& problem, const Params& params,
                                       const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    const std::optional<double> cycles = config_from<Main>(params).estimated_cycles(shape, device.target);
    return cycles ? *cycles * config_from<UnifiedConfig>(params).cost_factor(shape) : cycles;
  }

  std::optional<std::string> why_unsupported(const Problem& problem, const Params& params,
                                             const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    if (shape.deterministic && decode_tokens(params) != 0) return "deterministic mode has one kernel for all rows";
    return config_from<Main>(params).why_unsupported(shape, device.target);
  }

 private:
  static std::vector<ParameterSpec> after_main(std::vector<ParameterSpec> own) {
    own.insert(own.begin(), parameters_of<Main>().begin(), parameters_of<Main>().end());
    return own;
  }
};

template <MainConfig Main>
class DecodeKernel final : public GpuKernel<Main> {
  using Split = SplitDecode<Main>;

 public:
  DecodeKernel() : GpuKernel<Main>("decode", parameters_of<DecodeConfig>()) {}

  Params default_params(const Problem& problem, const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    const auto [main, decode] = Split::defaults(shape, shape.sharing_rows(shape.decode_q_len), device.target);
    return joined(main, decode);
  }

  std::vector<KernelSource> sources(const Problem& problem, const Params& params,
                                    const DeviceInfo& device) const override {
    return {Split::from(params).source(Shape(problem, device.target), device.target)};
  }

  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo& device) const override {
    const Split split = Split::from(params);
    const int keys = split.self_check_keys(Shape(problem, device.target), device.target);
    return self_check_with(self_check_problem(problem, device.target, split.main.tile_rows, keys), split.main,
                           split.decode);
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const override {
    const Shape shape(problem, device.info().target);
    return make_gpu_launcher(device, shape, {},
                             Split::from(params).bind(shape, shape.decode_q_len, params, device, functions[0]));
  }
};

template <MainConfig Main>
class UnifiedKernel final : public GpuKernel<Main> {
 public:
  UnifiedKernel() : GpuKernel<Main>("attention", parameters_of<UnifiedConfig>()) {}

  Params default_params(const Problem& problem, const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    const Main main = main_defaults<Main>(shape, shape.sharing_rows(shape.longest_query()), device.target);
    return joined(main, UnifiedConfig::defaults(shape, main.tile_rows, device));
  }

  std::vector<KernelSource> sources(const Problem& problem, const Params& params,
                                    const DeviceInfo& device) const override {
    const Target& target = device.target;
    const Shape shape(problem, target);
    const Main main = config_from<Main>(params);
    // A small tile is built as decode would build it, so that one binary serves both.
    const bool split_kv = std::same_as<Main, ForDecode> && !shape.deterministic && main.tile_rows <= kFewRows;
    std::vector all{main.source(problem_spec(shape, split_kv), shape, target)};
    if (decode_tokens(params) != 0) all.push_back(split_decode(shape, params, target).source(shape, target));
    return all;
  }

  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo& device) const override {
    const Target& target = device.target;
    const Shape shape(problem, target);
    const Main main = config_from<Main>(params);
    int keys = keys_to_wrap_pipeline(main.tile(shape, target));
    // A higher limit would reach no other code.
    const int limit =
        shape.is_sparse() ? kSparseSelfCheckTokens - 1 : static_cast<int>(ceil_div(kFewRows, shape.group()));
    const int tokens = std::min(decode_tokens(params), limit);
    if (tokens != 0) keys = std::max(keys, split_decode(shape, params, target).self_check_keys(shape, target));
    // One sequence must be too long for the decode pass.
    const int rows = std::max(main.tile_rows, (tokens - 1) * shape.group());
    return self_check_with(self_check_problem(problem, target, rows, keys), main, UnifiedConfig{tokens});
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const override {
    const Target& target = device.info().target;
    const Shape shape(problem, target);
    std::optional<DecodePass> decode;
    if (const int tokens = decode_tokens(params); tokens != 0) {
      decode = split_decode(shape, params, target).bind(shape, tokens, params, device, functions[1]);
    }
    return make_gpu_launcher(device, shape, bind_pass(config_from<Main>(params), shape, params, device, functions[0]),
                             decode);
  }

 private:
  using ForDecode = typename Main::ForDecode;

  static SplitDecode<ForDecode> split_decode(const Shape& shape, const Params& params, const Target& target) {
    const int64_t rows = std::min(shape.sharing_rows(decode_tokens(params)), kFewRows);
    return SplitDecode<ForDecode>::defaults(shape, rows, target);
  }
};

template <template <MainConfig> class OpKernel>
std::vector<const Kernel*> on_every_tier() {
  static const OpKernel<HopperConfig> kHopper;
  static const OpKernel<MatrixConfig> kMatrix;
  static const OpKernel<PortableConfig> kPortable;
  return {&kHopper, &kMatrix, &kPortable, &simd_kernel()};
}

}  // namespace

std::vector<const Kernel*> decode_kernels() { return on_every_tier<DecodeKernel>(); }

std::vector<const Kernel*> unified_kernels() { return on_every_tier<UnifiedKernel>(); }

}  // namespace tilewright::attention
