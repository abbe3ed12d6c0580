#include "engine/layers/attention.h"

#include "ops/small/scale_add/operands.h"

namespace tilewright {
namespace {

std::vector<WeightSource> qkv_sources(const ModelBuilder& builder, const std::string& module, const AttentionSpec& spec,
                                      Range heads, Range kv_heads) {
  const auto part = [&](const char* name, int64_t all_heads, Range own) {
    return projection(builder, module + name, all_heads * spec.head_dim, spec.hidden)
        .with_rows(own.times(spec.head_dim));
  };
  return {part(".q_proj", spec.heads, heads), part(".k_proj", spec.kv_heads, kv_heads),
          part(".v_proj", spec.kv_heads, kv_heads)};
}

std::optional<RmsNorm> qk_norm(ModelBuilder& builder, const std::string& module, const AttentionSpec& spec,
                               int64_t heads) {
  if (spec.qk_norm == QkNorm::none) return std::nullopt;
  const Tensor& weight = spec.qk_norm == QkNorm::learned ? norm_weight(builder, module, spec.head_dim)
                                                         : builder.ones(builder.dtype(), {spec.head_dim});
  return RmsNorm(builder, weight, spec.epsilon, heads);
}

}  // namespace

SelfAttention::SelfAttention(ModelBuilder& builder, const std::string& module, const AttentionSpec& spec)
    : spec_(spec),
      heads_(builder.attention_group().shard(spec.heads, "attention heads")),
      kv_heads_(builder.attention_group().shard_or_replicate(spec.kv_heads, "KV heads")),
      qkv_proj_(builder, qkv_sources(builder, module, spec, heads_, kv_heads_),
                {.max_rows = builder.limits().step_tokens, .bias = spec.qkv_bias}),
      q_norm_(qk_norm(builder, module + ".q_norm", spec, heads_.count)),
      k_norm_(qk_norm(builder, module + ".k_norm", spec, kv_heads_.count)),
      attention_(builder, module,
                 {.heads = heads_.count, .kv_heads = kv_heads_.count, .head_dim = spec.head_dim, .mask = spec.mask},
                 spec.rope),
      o_proj_(builder,
              {projection(builder, module + ".o_proj", spec.hidden, spec.heads * spec.head_dim)
                   .with_columns(heads_.times(spec.head_dim))},
              // The ranks' results are summed, so only the first adds the bias.
              {.max_rows = builder.limits().step_tokens, .bias = spec.out_bias && heads_.first == 0}),
      qkv_(builder.activations("qkv", builder.this_rank(), (heads_.count + 2 * kv_heads_.count) * spec.head_dim)),
      attn_output_(builder.activations("attended", builder.this_rank(), heads_.count * spec.head_dim)) {
  if (spec.query_scales == nullptr) return;
  scale_queries_ = &scale_add_op(builder, builder.limits().step_tokens, spec.head_dim,
                                 {{"heads", heads_.count}, {"scale", "table"}, {"add", false}});
}

void SelfAttention::operator()(const Step& step, const Tensor& x) const {
  const Tensor qkv = step.rows_of(qkv_);
  const Tensor by_head = qkv.split_last(spec_.head_dim);
  const Tensor q = by_head.slice(1, 0, heads_.count);
  const Tensor k = by_head.slice(1, heads_.count, kv_heads_.count);
  const Tensor v = by_head.slice(1, heads_.count + kv_heads_.count, kv_heads_.count);
  const Tensor attn_output = step.rows_of(attn_output_);
  qkv_proj_(step.queue, x, qkv);
  if (q_norm_) (*q_norm_)(step.queue, q);
  if (k_norm_) (*k_norm_)(step.queue, k);
  if (scale_queries_ != nullptr) {
    using namespace scale_add;
    scale_queries_->launch(step.queue,
                           {{kX, q}, {kScales, spec_.query_scales}, {kScaleIds, step.positions}, {kOut, q}});
  }
  attention_.append(step, q, k, v);
  attention_.attend(step, q, attn_output.split_last(spec_.head_dim));
  o_proj_(step.queue, attn_output, x);
}

}  // namespace tilewright
