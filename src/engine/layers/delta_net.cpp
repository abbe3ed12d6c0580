#include "engine/layers/delta_net.h"

#include <algorithm>
#include <array>
#include <vector>

#include "engine/layers/paged_attention.h"
#include "ops/delta_rule/operands.h"
#include "ops/small/causal_conv/operands.h"
#include "ops/small/rmsnorm/operands.h"

namespace tilewright {
namespace {

// Of the input projection, in the order of their columns.
enum Part { kQuery, kKey, kValue, kOutputGate, kBeta, kDecay, kParts };
using Sources = std::vector<WeightSource>;

// q, k and v, in a matrix that has all of each in turn.
Sources split_qkv(const WeightSource& qkv, const DeltaNetSpec& spec) {
  const int64_t keys = spec.k_heads * spec.head_dim;
  return {qkv.with_rows({0, keys}), qkv.with_rows({keys, keys}), qkv.with_rows({2 * keys, spec.heads * spec.v_dim})};
}

int64_t qkv_size(const DeltaNetSpec& spec) { return 2 * spec.k_heads * spec.head_dim + spec.heads * spec.v_dim; }

// b and a stay in 16 bits, like a router: they are small, and an error in a decay compounds.
Sources stored_projections(const ModelBuilder& builder, const std::string& module, const DeltaNetSpec& spec) {
  const auto matrix = [&](const char* name, int64_t outputs, ModuleKind kind = ModuleKind::projection) {
    return projection(builder, module + ".in_proj_" + name, outputs, spec.hidden, kind);
  };
  const int64_t keys = spec.k_heads * spec.head_dim, values = spec.heads * spec.v_dim;
  if (!spec.is_interleaved) {
    Sources parts = split_qkv(matrix("qkv", qkv_size(spec)), spec);
    parts.insert(parts.end(), {matrix("z", values), matrix("b", spec.heads, ModuleKind::router),
                               matrix("a", spec.heads, ModuleKind::router)});
    return parts;
  }
  const WeightSource qkvz = matrix("qkvz", 2 * (keys + values)), ba = matrix("ba", 2 * spec.heads, ModuleKind::router);
  const int64_t group = spec.heads / spec.k_heads, key_run = spec.head_dim, value_run = group * spec.v_dim;
  const int64_t step = 2 * (key_run + value_run);
  return {qkvz.with_runs({0, keys}, key_run, step),
          qkvz.with_runs({key_run, keys}, key_run, step),
          qkvz.with_runs({2 * key_run, values}, value_run, step),
          qkvz.with_runs({2 * key_run + value_run, values}, value_run, step),
          ba.with_runs({0, spec.heads}, group, 2 * group),
          ba.with_runs({group, spec.heads}, group, 2 * group)};
}

// A rank's rows of the first parts.
Sources sharded(Sources parts, const DeltaNetSpec& spec, Range k_heads, Range heads) {
  const Range keys = k_heads.times(spec.head_dim), values = heads.times(spec.v_dim);
  const std::array<Range, kParts> rows{keys, keys, values, values, heads, heads};
  for (size_t part = 0; part < parts.size(); ++part) parts[part] = parts[part].with_rows(rows[part]);
  return parts;
}

// One GEMM takes all parts if they are in 16 bits. Otherwise b and a go to `ba_proj`.
Linear input_projection(ModelBuilder& builder, Sources parts, std::optional<Linear>& ba_proj) {
  const LinearOptions options{.max_rows = builder.limits().step_tokens};
  if (!std::ranges::all_of(parts, &DeviceFormat::is_half, &WeightSource::held)) {
    ba_proj.emplace(builder, Sources{parts[kBeta], parts[kDecay]}, options);
    parts.resize(kBeta);
  }
  return {builder, parts, options};
}

// [taps * channels]. The checkpoint has the taps last, and `in_proj` may leave gaps between q, k and v.
const Tensor& conv_weight(ModelBuilder& builder, const Sources& qkv, const Linear& in_proj) {
  Sources taps;
  for (int64_t tap = 0; tap < qkv.front().inputs(); ++tap) {
    for (const Part part : {kQuery, kKey, kValue}) {
      taps.push_back(qkv[part].with_columns({tap, 1}));
      if (part != kValue) taps.back().padding = in_proj.columns_of(part + 1).first - in_proj.columns_of(part).end();
    }
  }
  return builder.vector(taps, builder.dtype());
}

const Tensor& value_for_each_head(ModelBuilder& builder, const std::string& name, int64_t all_heads, Range heads) {
  return builder.vector({WeightSource::whole(name, {all_heads}).with_rows(heads)}, DType::fp32);
}

// The norm quantises unless a block would straddle two heads.
Linear output_projection(ModelBuilder& builder, const std::string& module, const DeltaNetSpec& spec, Range heads) {
  const WeightSource weight = projection(builder, module + ".out_proj", spec.hidden, spec.heads * spec.v_dim)
                                  .with_columns(heads.times(spec.v_dim));
  const int64_t block = Linear::block_input_of(weight).block;
  const Producer producer = block != 0 && spec.v_dim % block == 0 ? Producer::block_fp8 : Producer::no_fp8;
  return {builder, {weight}, {.max_rows = builder.limits().step_tokens, .producer = producer}};
}

}  // namespace

GatedDeltaNet::GatedDeltaNet(ModelBuilder& builder, const std::string& module, const DeltaNetSpec& spec)
    : spec_(spec),
      k_heads_(builder.attention_group().shard_or_replicate(spec.k_heads, "key heads of linear attention")),
      heads_(builder.attention_group().shard(spec.heads, "value heads of linear attention")),
      in_proj_(input_projection(builder, sharded(stored_projections(builder, module, spec), spec, k_heads_, heads_),
                                ba_proj_)),
      projected_(
          builder.activations("qkvzba", builder.this_rank(),
                              round_up(in_proj_.columns_of(kOutputGate).end() + 2 * heads_.count, kDeltaNetDimUnit))),
      conv_(builder.operation("causal_conv", {{"tokens", builder.limits().step_tokens},
                                              {"channels", conv_channels()},
                                              {"width", spec.conv_width},
                                              {"dtype", builder.dtype()}})),
      conv_weight_(conv_weight(
          builder,
          sharded(split_qkv(WeightSource::whole(module + ".conv1d.weight", {qkv_size(spec), 1, spec.conv_width}), spec),
                  spec, k_heads_, heads_),
          in_proj_)),
      conv_states_(builder.state(module + " convolution", builder.dtype(), {spec.conv_width - 1, conv_channels()})),
      convolved_(builder.activations("convolved", builder.this_rank(), conv_channels())),
      prefill_(delta_rule_op(builder, Launched::in_prefill)),
      decode_(delta_rule_op(builder, Launched::in_decode)),
      a_log_(value_for_each_head(builder, module + ".A_log", spec.heads, heads_)),
      dt_bias_(value_for_each_head(builder, module + ".dt_bias", spec.heads, heads_)),
      states_(builder.state(module + " state", DType::fp32, {heads_.count, spec.v_dim, spec.head_dim})),
      attn_output_(builder.activations("output of the delta rule", builder.this_rank(), heads_.count * spec.v_dim)),
      out_proj_(output_projection(builder, module, spec, heads_)),
      norm_(builder.operation("rmsnorm",
                              {{"tokens", builder.limits().step_tokens},
                               {"hidden", spec.v_dim},
                               {"heads", heads_.count},
                               {"dtype", builder.dtype()},
                               {"gate", true}},
                              output_settings(out_proj_.input_format()))),
      norm_weight_(norm_weight(builder, module + ".norm", spec.v_dim)),
      gated_(builder, "attended", builder.limits().step_tokens, heads_.count * spec.v_dim, out_proj_.input_format()) {}

const Operation& GatedDeltaNet::delta_rule_op(ModelBuilder& builder, Launched launched) const {
  const EngineLimits& limits = builder.limits();
  const Problem::List q_lens =
      launched == Launched::in_decode ? Problem::List(limits.sequences, 1) : max_query_lens(limits);
  return builder.operation("delta_rule",
                           {{"k_heads", k_heads_.count},
                            {"heads", heads_.count},
                            {"head_dim", spec_.head_dim},
                            {"v_dim", spec_.v_dim},
                            {"q_lens", q_lens},
                            {"dtype", builder.dtype()}},
                           {}, {launched});
}

int64_t GatedDeltaNet::conv_channels() const { return in_proj_.columns_of(kValue).end(); }

Tensor GatedDeltaNet::convolve(const Step& step, const Tensor& projected) const {
  using namespace causal_conv;
  const Tensor convolved = step.rows_of(convolved_);
  conv_.launch(step.queue, {{kX, projected.slice(1, 0, conv_channels())},
                            {kWeight, conv_weight_.split_last(conv_channels())},
                            {kStates, conv_states_},
                            {kOut, convolved},
                            {kQStarts, step.q_starts},
                            {kStateIn, step.state_in},
                            {kStateOut, step.state_out}});
  return convolved;
}

void GatedDeltaNet::operator()(const Step& step, const Activations& x, const Tensor& out) const {
  const Tensor projected = step.rows_of(projected_);
  const Tensor ba = projected.slice(1, in_proj_.columns_of(kOutputGate).end(), 2 * heads_.count);
  in_proj_(step.queue, x, projected);
  if (ba_proj_) (*ba_proj_)(step.queue, x, ba);

  const Tensor qkv = convolve(step, projected);
  const Tensor attn_output = step.rows_of(attn_output_).split_last(spec_.v_dim);
  const Operation& rule = step.tokens() == step.sequences() ? decode_ : prefill_;
  rule.launch(step.queue, {{delta_rule::kQ, in_proj_.part_of(qkv, kQuery).split_last(spec_.head_dim)},
                           {delta_rule::kK, in_proj_.part_of(qkv, kKey).split_last(spec_.head_dim)},
                           {delta_rule::kV, in_proj_.part_of(qkv, kValue).split_last(spec_.v_dim)},
                           {delta_rule::kA, ba.slice(1, heads_.count, heads_.count)},
                           {delta_rule::kB, ba.slice(1, 0, heads_.count)},
                           {delta_rule::kALog, a_log_},
                           {delta_rule::kDtBias, dt_bias_},
                           {delta_rule::kStates, states_},
                           {delta_rule::kOut, attn_output},
                           {delta_rule::kQStarts, step.q_starts},
                           {delta_rule::kStateIn, step.state_in},
                           {delta_rule::kStateOut, step.state_out}});

  const Activations gated = gated_.rows_for(out);
  norm_.launch(step.queue,
               {{rmsnorm::kX, attn_output},
                {rmsnorm::kWeight, norm_weight_},
                {rmsnorm::kGate, in_proj_.part_of(projected, kOutputGate).split_last(spec_.v_dim)},
                {rmsnorm::kOut, gated.values.split_last(spec_.v_dim)},
                {rmsnorm::kOutScales, gated.scales}},
               spec_.epsilon);
  out_proj_(step.queue, gated, out);
}

}  // namespace tilewright
