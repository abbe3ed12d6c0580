#include "engine/layers/experts.h"

#include <algorithm>

#include "engine/layers/views.h"
#include "ops/moe/operands.h"
#include "ops/small/route/operands.h"
#include "ops/small/scale_add/operands.h"
#include "templates/small/args.h"

namespace tilewright {
namespace {

std::string scoring_keys(const RoutingRule& rule) {
  return fmt::format("router={},renormalize={:d}", rule.sigmoid ? "sigmoid" : "softmax", rule.renormalize);
}

bool needs_route(const RoutingRule& rule) {
  return rule.top_groups < rule.groups || rule.has_bias || rule.scale != 1 || rule.weighs_input;
}

void require_silu(const JsonValue& hidden_act) {
  const std::string name = hidden_act.text_or("silu");
  if (name != "silu" && name != "swish") hidden_act.refuse("experts support only silu", ErrorKind::unsupported);
}

// One `moe` multiplies them all, so they need one format.
int64_t common_block(const std::vector<WeightSource>& gates, const std::vector<WeightSource>& ups,
                     const std::vector<WeightSource>& downs) {
  for (const auto* sources : {&gates, &ups, &downs}) {
    const auto odd = std::ranges::find(*sources, !gates.front().fp8, &WeightSource::fp8);
    if (odd == sources->end()) continue;
    fail(ErrorKind::unsupported, "config.json makes only one of {} and {} FP8; a layer's experts must be alike",
         gates.front().name, odd->name);
  }
  return std::min({fp8_block_for(gates), fp8_block_for(ups), fp8_block_for(downs)});
}

}  // namespace

RoutingRule routing_rule(const JsonValue& experts, const JsonValue& top_k) {
  const int64_t count = experts.integer(1, tw::kMaxRoutedExperts);
  return {count, top_k.integer(1, std::min<int64_t>(count, tw::kMaxRoutedChoices))};
}

ExpertLayout separate_experts(const Blueprint& blueprint, const MlpShape& shape, const std::string& gate,
                              const std::string& up, const std::string& down) {
  return [&blueprint, shape, gate, up, down](const std::string& module, int64_t expert) {
    const std::string prefix = fmt::format("{}.experts.{}.", module, expert);
    return ExpertSources{projection(blueprint, prefix + gate, shape.inter, shape.hidden),
                         projection(blueprint, prefix + up, shape.inter, shape.hidden),
                         projection(blueprint, prefix + down, shape.hidden, shape.inter)};
  };
}

RankGroup dense_group(const Blueprint& blueprint) {
  return blueprint.parallelism().replicates_dense() ? blueprint.this_rank() : blueprint.all_ranks();
}

Experts::Experts(Blueprint& blueprint, const std::string& module, const ExpertsSpec& spec)
    : rule_(spec.rule),
      router_(
          blueprint,
          {WeightSource::whole(fmt::format("{}.{}.weight", module, spec.router), {rule_.experts, spec.shape.hidden})},
          {blueprint.all_ranks().tokens, DType::fp32}),
      logits_(blueprint.scratch("router logits", DType::fp32, {blueprint.all_ranks().tokens, rule_.experts})),
      ids_(blueprint.scratch("expert ids", DType::int32, {blueprint.all_ranks().tokens, rule_.top_k})),
      weights_(blueprint.scratch("expert weights", DType::fp32, {blueprint.all_ranks().tokens, rule_.top_k})) {
  require_silu(spec.shape.hidden_act);
  if (needs_route(rule_)) declare_routing(blueprint, module + "." + spec.router, blueprint.all_ranks().tokens);
  declare_experts(blueprint, module, spec);
  if (spec.shared_inter != 0 || rule_.weighs_input) declare_sums(blueprint, module, spec);
}

void Experts::declare_routing(Blueprint& blueprint, const std::string& module, int64_t tokens) {
  route_ = &blueprint.operation(
      fmt::format("route:tokens={},experts={},top_k={},{},bias={:d},groups={},top_groups={},group_key={}", tokens,
                  rule_.experts, rule_.top_k, scoring_keys(rule_), rule_.has_bias, rule_.groups, rule_.top_groups,
                  rule_.groups_by_top_two ? "top2" : "max"));
  if (!rule_.has_bias) return;
  bias_ = &blueprint.vector({WeightSource::whole(module + ".e_score_correction_bias", {rule_.experts})}, DType::fp32);
}

void Experts::declare_experts(Blueprint& blueprint, const std::string& module, const ExpertsSpec& spec) {
  const RankGroup group = blueprint.all_ranks();
  const bool whole = blueprint.parallelism().splits_experts();
  const Range local = (whole ? group : blueprint.this_rank()).share(rule_.experts, "experts");
  const Range width = (whole ? blueprint.this_rank() : group).share(spec.shape.inter, "columns of an expert");
  std::vector<WeightSource> gates, ups, downs;
  for (int64_t expert = local.first; expert < local.first + local.count; ++expert) {
    const ExpertSources sources = spec.layout(module, expert);
    gates.push_back(as_held(sources.gate.with_rows(width)));
    ups.push_back(as_held(sources.up.with_rows(width)));
    downs.push_back(as_held(sources.down.with_columns(width)));
  }
  const int64_t block = common_block(gates, ups, downs);
  gate_ = blueprint.matrices(gates, block);
  up_ = blueprint.matrices(ups, block);
  down_ = blueprint.matrices(downs, block);
  moe_ = &blueprint.operation(
      fmt::format("moe:tokens={},experts={},top_k={},hidden={},inter={},local_experts={},first_expert={},{},{}",
                  group.tokens, rule_.experts, rule_.weighs_input ? 1 : rule_.top_k, spec.shape.hidden, width.count,
                  local.count, local.first, route_ != nullptr ? "router=given" : scoring_keys(rule_),
                  format_keys(blueprint.dtype(), block, blueprint.dtype())));
}

void Experts::declare_sums(Blueprint& blueprint, const std::string& module, const ExpertsSpec& spec) {
  const RankGroup group = blueprint.all_ranks();
  const MlpShape shared{spec.shape.hidden, spec.shared_inter, spec.shape.hidden_act};
  if (spec.shared_inter != 0) shared_.emplace(blueprint, module + "." + spec.shared, shared, group);
  const std::string sum_line =
      fmt::format("scale_add:tokens={},hidden={},dtype={}", group.tokens, shared.hidden, name_of(blueprint.dtype()));
  add_ = &blueprint.operation(sum_line);
  sum_ = &blueprint.activations("sum of experts", group, shared.hidden);
  if (!rule_.weighs_input) return;
  weigh_ = &blueprint.operation(sum_line + ",scale=token,add=0");
  weighed_ = &blueprint.activations("weighed input", group, shared.hidden);
  ones_ = &blueprint.ones(DType::fp32, {group.tokens, 1});
}

void Experts::operator()(const Step& step, const Tensor& x) const {
  const Queue& queue = step.queue;
  const Tensor logits = rows_for(logits_, x);
  const Tensor ids = rows_for(ids_, x);
  const Tensor weights = rows_for(weights_, x);
  router_(queue, x, logits);
  if (route_ != nullptr) {
    using namespace route;
    route_->launch(queue, {{kLogits, logits}, {kBias, bias_}, {kExpertIds, ids}, {kExpertWeights, weights}},
                   rule_.scale);
  }
  if (shared_) shared_->apply(queue, x, rows_for(*sum_, x));
  if (rule_.weighs_input) return run_weighing_inputs(queue, x);
  run_experts(queue, x, route_ == nullptr ? &logits : nullptr, ids, weights);
  if (shared_) add(queue, x, rows_for(*sum_, x), x);
}

// Each of a token's experts then has an input of its own, so they run in turn.
void Experts::run_weighing_inputs(const Queue& queue, const Tensor& x) const {
  const Tensor sum = rows_for(*sum_, x);
  const Tensor weighed = rows_for(*weighed_, x);
  if (!shared_) queue.device->fill(sum.data, 0, sum.extent_bytes(), queue.stream);
  for (int64_t place = 0; place < rule_.top_k; ++place) {
    const Tensor weights = rows_for(weights_, x).slice(1, place, 1);
    weigh_->launch(queue, {{scale_add::kX, x}, {scale_add::kScales, weights}, {scale_add::kOut, weighed}});
    run_experts(queue, weighed, nullptr, rows_for(ids_, x).slice(1, place, 1), rows_for(*ones_, x));
    add(queue, weighed, sum, place + 1 == rule_.top_k ? x : sum);
  }
}

void Experts::run_experts(const Queue& queue, const Tensor& x, const Tensor* logits, const Tensor& ids,
                          const Tensor& weights) const {
  using namespace moe;
  moe_->launch(queue, {{kX, x},
                       {kLogits, logits},
                       {kGate, gate_.values},
                       {kUp, up_.values},
                       {kDown, down_.values},
                       {kGateScales, gate_.scales},
                       {kUpScales, up_.scales},
                       {kDownScales, down_.scales},
                       {kExpertIds, ids},
                       {kExpertWeights, weights},
                       {kOut, x}});
}

void Experts::add(const Queue& queue, const Tensor& x, const Tensor& y, const Tensor& out) const {
  add_->launch(queue, {{scale_add::kX, x}, {scale_add::kY, y}, {scale_add::kOut, out}});
}

}  // namespace tilewright
