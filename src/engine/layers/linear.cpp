#include "engine/layers/linear.h"

#include <algorithm>

#include "engine/weights/shard_format.h"
#include "ops/formats/keys.h"
#include "ops/gemm/operands.h"
#include "support/strings.h"

namespace tilewright {
namespace {

int64_t block_of(const DeviceFormat& format) {
  return format.weights.granularity == tw::Granularity::block ? format.weights.group : 0;
}

// Joined, they stay mapped, and cut no block between them.
std::vector<WeightSource> joined(const std::vector<WeightSource>& parts) {
  const auto continues = [](const WeightSource& last, const WeightSource& next) {
    return last.name == next.name && last.has_adjacent_rows() && next.has_adjacent_rows() &&
           last.rows.end() == next.rows.first;
  };
  std::vector<WeightSource> sources;
  for (const WeightSource& part : parts) {
    if (sources.empty() || !continues(sources.back(), part)) {
      sources.push_back(part);
    } else {
      sources.back().rows.count += part.rows.count;
    }
  }
  return sources;
}

// Parts that one GEMM can't take get one each, and all of those have the same 16-bit input.
void choose_formats(std::vector<WeightSource>& parts, bool is_gated) {
  std::optional<DeviceFormat> common = common_format(parts);
  // Each part of a stack keeps its own scale.
  if (common && common->weights.granularity == tw::Granularity::tensor && parts.size() > 1 && !is_gated) {
    common->weights.granularity = tw::Granularity::row;
  }
  for (WeightSource& part : parts) {
    const DeviceFormat own = shard_format(part);
    part.held = common.value_or(is_gated || own.is_fp8() ? DeviceFormat{} : own);
  }
}

ActivationFormat input_of(ModelBuilder& builder, const std::vector<WeightSource>& parts) {
  const DeviceFormat& format = parts.front().held;
  const Tensor* given_scale = format.is_fp8() && format.inputs.is_static ? &builder.input_scale(parts) : nullptr;
  return {format.inputs.granularity, block_of(format), format.inputs.pow2, given_scale};
}

// Like "q_proj+k_proj+v_proj": the last part of each module's name.
std::string name_of_stack(const std::vector<WeightSource>& stack) {
  std::vector<std::string_view> names;
  for (const WeightSource& source : stack) {
    std::vector<std::string_view> path = split(source.name, '.');
    if (path.size() > 1 && path.back() == "weight") path.pop_back();
    if (std::ranges::find(names, path.back()) == names.end()) names.push_back(path.back());
  }
  return join(names, "+");
}

}  // namespace

WeightSource projection(const ModelBuilder& builder, const std::string& module, int64_t outputs, int64_t inputs,
                        ModuleKind kind) {
  return builder.precision().applied_to(WeightSource::whole(module + ".weight", {outputs, inputs}), module, kind);
}

// Defaults are left out, so that the problem is the one that a user would tune.
Problem::Settings gemm_types(DType dtype, const DeviceFormat& format, bool bias, DType out_dtype) {
  Problem::Settings settings = formats::settings_of(format.weights);
  if (!format.is_fp8()) settings.emplace_back("dtype", dtype);
  if (format.inputs.is_fp4) settings.emplace_back("activations", "fp4");
  if (block_of(format) != 0) settings.emplace_back("block", block_of(format));
  const DType usual = format.is_fp8() ? DType::bf16 : dtype;
  if (bias && dtype != usual) settings.emplace_back("bias_dtype", dtype);
  if (out_dtype != usual) settings.emplace_back("out_dtype", out_dtype);
  return settings;
}

ActivationFormat Linear::block_input_of(const WeightSource& weight) {
  const DeviceFormat format = shard_format(weight);
  if (block_of(format) == 0) return {};
  return {tw::Granularity::group, block_of(format), format.inputs.pow2};
}

Linear::Linear(ModelBuilder& builder, std::vector<WeightSource> parts, const LinearOptions& options) {
  for (const WeightSource& part : parts) columns_.push_back({0, part.rows.count});
  if (options.act.empty()) parts = joined(parts);
  choose_formats(parts, !options.act.empty());
  input_ = input_of(builder, parts);
  if (input_.block == 0 || input_.block == options.output.block) output_ = options.output;
  if (input_.is_fp8() && options.producer < (input_.block != 0 ? Producer::block_fp8 : Producer::any_fp8)) {
    const int64_t inputs = parts.front().columns.count;
    quantize_.emplace(builder, builder.dtype(), options.max_rows, inputs, input_);
    quantized_.emplace(builder, "quantised input", options.max_rows, inputs, input_);
  }
  if (!options.act.empty()) {
    columns_.resize(1);
    add_gemm(builder, options, columns_[0], parts);
    return;
  }
  const auto is_like_first = [&](const WeightSource& part) { return part.held == parts.front().held; };
  const bool maps = builder.maps_weights() && std::ranges::any_of(parts, &WeightSource::has_adjacent_rows);
  const bool stacks = !maps && std::ranges::all_of(parts, is_like_first);
  int64_t column = 0;
  auto placed = columns_.begin();
  for (WeightSource& part : parts) {
    const int64_t rows = part.rows.count;
    if (stacks && &part != &parts.back()) part.padding = round_up(rows, row_unit(part.held.weights)) - rows;
    for (int64_t first = column; first < column + rows; first = placed++->end()) placed->first = first;
    if (!stacks) add_gemm(builder, options, {column, rows}, {part});
    column += rows + part.padding;
  }
  if (stacks) add_gemm(builder, options, {0, width()}, parts);
}

Linear::Weights Linear::declare_weights(ModelBuilder& builder, const std::vector<WeightSource>& stack, bool bias) {
  const Matrices matrix = builder.matrix(stack);
  if (!bias) return {matrix};
  std::vector<WeightSource> biases(stack.size());
  std::ranges::transform(stack, biases.begin(), &WeightSource::bias);
  return {matrix, &builder.vector(biases, builder.dtype())};
}

void Linear::add_gemm(ModelBuilder& builder, const LinearOptions& options, Range columns,
                      const std::vector<WeightSource>& stack) {
  const DType dtype = builder.dtype();
  Problem::Settings types = gemm_types(dtype, stack.front().held, options.bias, options.out_dtype.value_or(dtype));
  if (input_.given_scale != nullptr) types.emplace_back("activations", "tensor");
  for (const Problem::Setting& setting : output_settings(output_)) {
    std::erase_if(types, [&](const Problem::Setting& other) { return other.key == setting.key; });
    types.push_back(setting);
  }
  const bool is_gated = !options.act.empty();
  const Weights b = declare_weights(builder, is_gated ? std::vector{stack[0]} : stack, options.bias);
  const Weights up = is_gated ? declare_weights(builder, {stack[1]}, options.bias) : Weights{};
  // A tied head's weight has the name of the embedding.
  const std::string name = options.launched == Launched::for_sampled_rows ? "lm_head" : name_of_stack(stack);
  const Operation& operation = builder.operation("gemm",
                                                 {{"m", options.max_rows},
                                                  {"n", columns.count},
                                                  {"k", stack.front().columns.count},
                                                  {"align", builder.weight_alignment()},
                                                  {"act", is_gated ? options.act : "none"},
                                                  {"bias", options.bias}},
                                                 types, {.launched = options.launched, .weights = name});
  const InputFormat& inputs = stack.front().held.inputs;
  gemms_.push_back(
      {&operation, columns, b, up, inputs.is_fp4 && inputs.is_static ? &builder.input_scale(stack) : nullptr});
}

void Linear::operator()(const Queue& queue, const Activations& x, const Activations& out) const {
  const Activations a = quantize_ ? quantized_->rows_for(x.values) : x;
  if (quantize_) (*quantize_)(queue, x.values, a);
  const Tensor* fp8_scales = a.scales ? &*a.scales : a.given_scale;
  for (const auto& [operation, columns, b, up, global_scale] : gemms_) {
    using namespace gemm;
    operation->launch(queue, {{kA, a.values},
                              {kAScales, global_scale != nullptr ? global_scale : fp8_scales},
                              {kB, b.matrix.values},
                              {kBScales, b.matrix.scales},
                              {kBias, b.bias},
                              {kUp, up.matrix.values},
                              {kUpScales, up.matrix.scales},
                              {kUpBias, up.bias},
                              {kOut, out.values.slice(1, columns.first, columns.count)},
                              {kOutScales, out.scales}});
  }
}

}  // namespace tilewright
