#include "ops/attention/gpu_kernel.h"

#include <algorithm>

#include "ops/attention/gpu_launcher.h"

namespace tilewright::attention {
namespace {

constexpr int kRevision = 1;
constexpr int64_t kDefaultSplitKeys = 128;

Kernel::Description describe(std::string_view name, const Tiling& tiling, std::initializer_list<ParameterSpec> more) {
  std::vector<ParameterSpec> parameters = tiling.parameters();
  parameters.insert(parameters.end(), more);
  return {name, tiling.tier(), kRevision, parameters};
}

// In deterministic mode, prefill and decode take one config whatever their lengths.
Params tile_defaults(const Tiling& tiling, const Shape& shape, int64_t q_len, const Target& target) {
  constexpr int64_t kDeterministicRows = 32;
  return tiling.default_params(shape, shape.deterministic ? kDeterministicRows : q_len * shape.group(), target);
}

Params decode_defaults(const Tiling& tiling, const Shape& shape, int64_t q_len, const Target& target) {
  Params params = tile_defaults(tiling, shape, q_len, target);
  // A portable block is a single wave.
  params["blocks_per_unit"] = tiling.tier() == Tier::portable ? 16 : 2;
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
  return {attend,
          {"merge_splits", "templates/attention/merge.h", "MergeSplits",
           Spec().type("Out", shape.out_dtype).integer("kVDim", shape.v_dim), tw::kMergeThreads}};
}

DecodePass decode_pass(const Params& params, const DeviceInfo& device, std::span<const Function> functions) {
  const bool splits = functions.size() > 1;
  return {.attend = functions[0],
          .merge = splits ? functions[1] : Function{},
          .tile_rows = params.at("tile_rows"),
          .wanted_blocks = splits ? params.at("blocks_per_unit") * device.compute_units : 0,
          .split_keys = params.at("split_keys")};
}

// Two splits, each of which fills the pipeline.
int split_probe_keys(const Tiling& tiling, const Params& params, const Target& target) {
  return 2 * std::max<int>(tiling.deep_keys(params, target), kDefaultSplitKeys);
}

bool decodes_apart(const Params& params) { return params.at("decode_apart") != 0; }

}  // namespace

DecodeKernel::DecodeKernel(std::string_view name, const Tiling& tiling)
    : Kernel(
          describe(name, tiling, {{"blocks_per_unit", {1, 2, 4, 8, 16}}, {"split_keys", {64, 128, 256, 512, 1024}}})),
      tiling_(tiling) {}

Params DecodeKernel::default_params(const Problem& problem, const DeviceInfo& device) const {
  const Shape shape(problem, device.target);
  return decode_defaults(tiling_, shape, shape.decode_q_len, device.target);
}

std::optional<std::string> DecodeKernel::why_unfit(const Problem& problem, const Params& params,
                                                   const DeviceInfo& device) const {
  return tiling_.why_unfit(Shape(problem, device.target), params, device.target);
}

std::vector<KernelSource> DecodeKernel::sources(const Problem& problem, const Params& params,
                                                const DeviceInfo& device) const {
  return decode_sources(tiling_, Shape(problem, device.target), params, device.target);
}

Probe DecodeKernel::probe(const Problem& problem, const Params& params, const DeviceInfo& device) const {
  const int keys = split_probe_keys(tiling_, params, device.target);
  Probe probe{probe_problem(problem, device.target, static_cast<int>(params.at("tile_rows")), keys), params};
  probe.params["split_keys"] = keys / 2;
  probe.params["blocks_per_unit"] = 16;
  return probe;
}

std::unique_ptr<Launcher> DecodeKernel::bind(const Problem& problem, const Params& params, Device& device,
                                             std::span<const Function> functions) const {
  const DeviceInfo& info = device.info();
  return make_gpu_launcher(device, Shape(problem, info.target), {}, decode_pass(params, info, functions));
}

UnifiedKernel::UnifiedKernel(std::string_view name, const Tiling& tiling)
    : Kernel(describe(name, tiling, {{"decode_apart", {0, 1}}})), tiling_(tiling) {}

Params UnifiedKernel::default_params(const Problem& problem, const DeviceInfo& device) const {
  // From about here, one block for a whole sequence would outlast the rest of the launch.
  constexpr int64_t kLongSequence = 1024;
  const Shape shape(problem, device.target);
  Params params = tile_defaults(tiling_, shape, shape.longest_query(), device.target);
  const bool may_decode = shape.sequences() > 1 || shape.tokens() == 1;
  params["decode_apart"] = !shape.deterministic && may_decode && shape.longest_kv() >= kLongSequence ? 1 : 0;
  return params;
}

std::optional<std::string> UnifiedKernel::why_unfit(const Problem& problem, const Params& params,
                                                    const DeviceInfo& device) const {
  const Shape shape(problem, device.target);
  if (shape.deterministic && decodes_apart(params)) return "deterministic mode has one kernel for all rows";
  return tiling_.why_unfit(shape, params, device.target);
}

std::vector<KernelSource> UnifiedKernel::sources(const Problem& problem, const Params& params,
                                                 const DeviceInfo& device) const {
  const Target& target = device.target;
  const Shape shape(problem, target);
  std::vector<KernelSource> all;
  if (decodes_apart(params)) all = decode_sources(tiling_, shape, decode_defaults(tiling_, shape, 1, target), target);
  all.insert(all.begin(), tiling_.source(problem_spec(shape, false), shape, params, target));
  return all;
}

Probe UnifiedKernel::probe(const Problem& problem, const Params& params, const DeviceInfo& device) const {
  const Target& target = device.target;
  const int keys =
      decodes_apart(params) ? split_probe_keys(tiling_, params, target) : tiling_.deep_keys(params, target);
  return {probe_problem(problem, target, static_cast<int>(params.at("tile_rows")), keys), params};
}

std::unique_ptr<Launcher> UnifiedKernel::bind(const Problem& problem, const Params& params, Device& device,
                                              std::span<const Function> functions) const {
  const DeviceInfo& info = device.info();
  const Shape shape(problem, info.target);
  std::optional<DecodePass> decode;
  if (decodes_apart(params)) {
    decode = decode_pass(decode_defaults(tiling_, shape, 1, info.target), info, functions.subspan(1));
  }
  return make_gpu_launcher(device, shape, RaggedPass{functions[0], static_cast<int>(params.at("tile_rows"))}, decode);
}

}  // namespace tilewright::attention
