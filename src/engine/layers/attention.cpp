#include "engine/layers/attention.h"

#include "ops/small/scale_add/operands.h"

namespace tilewright {
namespace {

std::vector<WeightSource> qkv_sources(const Blueprint& blueprint, const std::string& module, const AttentionSpec& spec,
                                      Range heads, Range kv_heads) {
  const auto part = [&](const char* name, int64_t all_heads, Range own) {
    return projection(blueprint, module + name, all_heads * spec.head_dim, spec.hidden)
        .with_rows(own.times(spec.head_dim));
  };
  return {part(".q_proj", spec.heads, heads), part(".k_proj", spec.kv_heads, kv_heads),
          part(".v_proj", spec.kv_heads, kv_heads)};
}

std::optional<RmsNorm> head_norm(Blueprint& blueprint, const std::string& module, const AttentionSpec& spec,
                                 int64_t heads) {
  if (spec.head_norm == HeadNorm::none) return std::nullopt;
  const Tensor& weight = spec.head_norm == HeadNorm::learned ? norm_weight(blueprint, module, spec.head_dim)
                                                             : blueprint.ones(blueprint.dtype(), {spec.head_dim});
  return RmsNorm(blueprint, weight, spec.epsilon, heads);
}

}  // namespace

SelfAttention::SelfAttention(Blueprint& blueprint, const std::string& module, const AttentionSpec& spec)
    : spec_(spec),
      heads_(blueprint.attention_group().share(spec.heads, "attention heads")),
      kv_heads_(blueprint.attention_group().share_or_repeat(spec.kv_heads, "KV heads")),
      project_in_(blueprint, qkv_sources(blueprint, module, spec, heads_, kv_heads_),
                  {.max_rows = blueprint.limits().step_tokens, .bias = spec.qkv_bias}),
      q_norm_(head_norm(blueprint, module + ".q_norm", spec, heads_.count)),
      k_norm_(head_norm(blueprint, module + ".k_norm", spec, kv_heads_.count)),
      attention_(blueprint, module,
                 {.heads = heads_.count, .kv_heads = kv_heads_.count, .head_dim = spec.head_dim, .reach = spec.reach},
                 spec.rotation),
      project_out_(blueprint,
                   {projection(blueprint, module + ".o_proj", spec.hidden, spec.heads * spec.head_dim)
                        .with_columns(heads_.times(spec.head_dim))},
                   // The ranks' results are summed, so only the first adds the bias.
                   {.max_rows = blueprint.limits().step_tokens, .bias = spec.out_bias && heads_.first == 0}),
      qkv_(blueprint.activations("qkv", blueprint.this_rank(), (heads_.count + 2 * kv_heads_.count) * spec.head_dim)),
      attended_(blueprint.activations("attended", blueprint.this_rank(), heads_.count * spec.head_dim)) {
  if (spec.query_scales == nullptr) return;
  scale_queries_ = &blueprint.operation(fmt::format("scale_add:tokens={},heads={},hidden={},scale=table,add=0,dtype={}",
                                                    blueprint.limits().step_tokens, heads_.count, spec.head_dim,
                                                    name_of(blueprint.dtype())));
}

void SelfAttention::operator()(const Step& step, const Tensor& x) const {
  const Tensor qkv = step.rows_of(qkv_);
  const Tensor by_head = qkv.split_last(spec_.head_dim);
  const Tensor q = by_head.slice(1, 0, heads_.count);
  const Tensor k = by_head.slice(1, heads_.count, kv_heads_.count);
  const Tensor v = by_head.slice(1, heads_.count + kv_heads_.count, kv_heads_.count);
  const Tensor attended = step.rows_of(attended_);
  project_in_(step.queue, x, qkv);
  if (q_norm_) (*q_norm_)(step.queue, q);
  if (k_norm_) (*k_norm_)(step.queue, k);
  if (scale_queries_ != nullptr) {
    using namespace scale_add;
    scale_queries_->launch(step.queue,
                           {{kX, q}, {kScales, spec_.query_scales}, {kScaleIds, step.positions}, {kOut, q}});
  }
  attention_.append(step, q, k, v);
  attention_.attend(step, q, attended.split_last(spec_.head_dim));
  project_out_(step.queue, attended, x);
}

}  // namespace tilewright
