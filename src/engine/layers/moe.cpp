#include "engine/layers/moe.h"

#include <algorithm>
#include <vector>

#include "engine/layers/basic.h"
#include "engine/layers/views.h"
#include "ops/moe/operands.h"
#include "ops/small/route/operands.h"
#include "ops/small/scale_add/operands.h"
#include "templates/small/route_args.h"

namespace tilewright {
namespace {

Problem::Settings scoring_settings(const RouterSpec& routing) {
  return {{"router", routing.sigmoid ? "sigmoid" : "softmax"}, {"renormalize", routing.renormalize}};
}

bool needs_route(const RouterSpec& routing) {
  return routing.top_groups < routing.groups || routing.has_bias || routing.scale != 1 ||
         routing.apply_router_weight_on_input;
}

std::vector<WeightSource> router_sources(const ModelBuilder& builder, const std::string& module, const MoeSpec& spec) {
  const auto logits = [&](const std::string& name, int64_t count) {
    return projection(builder, module + "." + name, count, spec.shape.hidden, ModuleKind::router);
  };
  std::vector sources{logits(spec.router, spec.routing.experts)};
  if (!spec.shared_gate.empty()) sources.push_back(logits(spec.shared_gate, 1));
  return sources;
}

}  // namespace

RouterSpec router_spec(const JsonValue& experts, const JsonValue& top_k) {
  const int64_t count = experts.integer(1, tw::route::kMaxExperts);
  return {count, top_k.integer(1, std::min<int64_t>(count, tw::route::kMaxChoices))};
}

RankGroup dense_group(const ModelBuilder& builder) {
  return builder.parallelism().replicates_dense() ? builder.this_rank() : builder.all_ranks();
}

MoeLayer::MoeLayer(ModelBuilder& builder, const std::string& module, const MoeSpec& spec)
    : routing_(spec.routing),
      router_(builder, router_sources(builder, module, spec),
              {.max_rows = builder.all_ranks().tokens, .out_dtype = DType::fp32, .bias = spec.router_bias}),
      logits_(builder.scratch("router logits", DType::fp32, {builder.all_ranks().tokens, router_.width()})),
      ids_(builder.scratch("expert ids", DType::int32, {builder.all_ranks().tokens, routing_.top_k})),
      weights_(builder.scratch("expert weights", DType::fp32, {builder.all_ranks().tokens, routing_.top_k})),
      experts_(builder, module, spec.layout, routing_.experts, spec.shape.bias) {
  if (needs_route(routing_) || !spec.expert_scales.empty()) declare_routing(builder, module, spec);
  declare_moe(builder, spec);
  if (spec.shared_inter != 0 || routing_.apply_router_weight_on_input) declare_sums(builder, module, spec);
}

void MoeLayer::declare_routing(ModelBuilder& builder, const std::string& module, const MoeSpec& spec) {
  route_ = &builder.operation("route",
                              {{"tokens", builder.all_ranks().tokens},
                               {"experts", routing_.experts},
                               {"top_k", routing_.top_k},
                               {"bias", routing_.has_bias},
                               {"groups", routing_.groups},
                               {"top_groups", routing_.top_groups},
                               {"group_key", routing_.groups_by_top_two ? "top2" : "max"},
                               {"expert_scales", !spec.expert_scales.empty()}},
                              scoring_settings(routing_));
  const auto for_each_expert = [&](const std::string& name) {
    return &builder.vector({WeightSource::whole(module + "." + name, {routing_.experts})}, DType::fp32);
  };
  if (routing_.has_bias) bias_ = for_each_expert(spec.correction_bias);
  if (!spec.expert_scales.empty()) expert_scales_ = for_each_expert(spec.expert_scales);
}

void MoeLayer::declare_moe(ModelBuilder& builder, const MoeSpec& spec) {
  Problem::Settings settings = route_ == nullptr ? scoring_settings(routing_) : Problem::Settings{{"router", "given"}};
  settings.insert(settings.end(), {{"tokens", builder.all_ranks().tokens},
                                   {"experts", routing_.experts},
                                   {"top_k", routing_.apply_router_weight_on_input ? 1 : routing_.top_k},
                                   {"hidden", spec.shape.hidden},
                                   {"inter", experts_.width.count},
                                   {"act", spec.act.empty() ? act_fn_named(spec.shape.hidden_act) : spec.act},
                                   {"local_experts", experts_.local.count},
                                   {"first_expert", experts_.local.first},
                                   {"bias", spec.shape.bias},
                                   {"pow2", experts_.format.inputs.pow2}});
  if (experts_.format.is_fp8() && experts_.format.inputs.is_static) settings.emplace_back("activations", "static");
  const DType dtype = builder.dtype();
  moe_ = &builder.operation("moe", settings, gemm_types(dtype, experts_.format, spec.shape.bias, dtype),
                            {.times = routing_.apply_router_weight_on_input ? routing_.top_k : 1});
}

void MoeLayer::declare_sums(ModelBuilder& builder, const std::string& module, const MoeSpec& spec) {
  const RankGroup group = builder.all_ranks();
  const MlpShape shared{.hidden = spec.shape.hidden,
                        .inter = spec.shared_inter,
                        .hidden_act = spec.shape.hidden_act,
                        .is_shared_expert = true};
  if (spec.shared_inter != 0) shared_.emplace(builder, module + "." + spec.shared, shared, group);
  if (spec.shared_gate.empty()) {
    add_ = &scale_add_op(builder, group.tokens, shared.hidden);
  } else {
    add_gated_ = &scale_add_op(builder, group.tokens, shared.hidden, {{"scale", "sigmoid"}});
  }
  sum_ = &builder.activations("sum of experts", group, shared.hidden);
  if (!routing_.apply_router_weight_on_input) return;
  scale_input_ = &scale_add_op(builder, group.tokens, shared.hidden, {{"scale", "token"}, {"add", false}});
  scaled_input_ = &builder.activations("scaled input", group, shared.hidden);
  ones_ = &builder.constant(1, DType::fp32, {group.tokens, 1});
}

void MoeLayer::operator()(const Step& step, const Activations& normed, const Tensor& x) const {
  const Queue& queue = step.queue;
  const Tensor all_logits = rows_for(logits_, x);
  const Tensor logits = router_.part_of(all_logits, 0);
  const Tensor ids = rows_for(ids_, x);
  const Tensor weights = rows_for(weights_, x);
  router_(queue, normed, all_logits);
  if (route_ != nullptr) {
    using namespace route;
    route_->launch(queue,
                   {{kLogits, logits},
                    {kBias, bias_},
                    {kExpertIds, ids},
                    {kExpertWeights, weights},
                    {kExpertScales, expert_scales_}},
                   routing_.scale);
  }
  if (shared_) (*shared_)(step, normed, rows_for(*sum_, x));
  if (routing_.apply_router_weight_on_input) return run_with_weights_on_input(queue, x);
  run_experts(queue, x, route_ == nullptr ? &logits : nullptr, ids, weights);
  if (add_ != nullptr) add(queue, x, rows_for(*sum_, x), x);
  if (add_gated_ == nullptr) return;
  using namespace scale_add;
  add_gated_->launch(queue, {{kX, rows_for(*sum_, x)}, {kScales, router_.part_of(all_logits, 1)}, {kY, x}, {kOut, x}});
}

// Each of a token's experts then has an input of its own, so they run in turn.
void MoeLayer::run_with_weights_on_input(const Queue& queue, const Tensor& x) const {
  const Tensor sum = rows_for(*sum_, x);
  const Tensor scaled_input = rows_for(*scaled_input_, x);
  if (!shared_) queue.device->fill(sum.data, 0, sum.extent_bytes(), queue.stream);
  for (int64_t choice = 0; choice < routing_.top_k; ++choice) {
    const Tensor weights = rows_for(weights_, x).slice(1, choice, 1);
    scale_input_->launch(queue, {{scale_add::kX, x}, {scale_add::kScales, weights}, {scale_add::kOut, scaled_input}});
    run_experts(queue, scaled_input, nullptr, rows_for(ids_, x).slice(1, choice, 1), rows_for(*ones_, x));
    add(queue, scaled_input, sum, choice + 1 == routing_.top_k ? x : sum);
  }
}

void MoeLayer::run_experts(const Queue& queue, const Tensor& x, const Tensor* logits, const Tensor& ids,
                           const Tensor& weights) const {
  using namespace moe;
  moe_->launch(queue, {{kX, x},
                       {kLogits, logits},
                       {kGate, experts_.gate.matrices.values},
                       {kUp, experts_.up.matrices.values},
                       {kDown, experts_.down.matrices.values},
                       {kGateScales, experts_.gate.matrices.scales},
                       {kUpScales, experts_.up.matrices.scales},
                       {kDownScales, experts_.down.matrices.scales},
                       {kGateBias, experts_.gate.bias},
                       {kUpBias, experts_.up.bias},
                       {kDownBias, experts_.down.bias},
                       {kXScale, experts_.x_scale},
                       {kDownInputScale, experts_.down_input_scale},
                       {kExpertIds, ids},
                       {kExpertWeights, weights},
                       {kOut, x}});
}

void MoeLayer::add(const Queue& queue, const Tensor& x, const Tensor& y, const Tensor& out) const {
  add_->launch(queue, {{scale_add::kX, x}, {scale_add::kY, y}, {scale_add::kOut, out}});
}

}  // namespace tilewright
