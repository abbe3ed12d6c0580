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

HeadNorms head_norms(ModelBuilder& builder, const std::string& module, const AttentionSpec& spec) {
  if (spec.qk_norm == QkNorm::none) return {};
  const auto weight = [&](const char* name) {
    return spec.qk_norm == QkNorm::learned ? &norm_weight(builder, module + name, spec.head_dim)
                                           : &builder.constant(1, builder.dtype(), {spec.head_dim});
  };
  return {weight(".q_norm"), weight(".k_norm"), spec.epsilon};
}

const Tensor* sinks_of(ModelBuilder& builder, const std::string& module, const AttentionSpec& spec, Range heads) {
  if (!spec.sinks) return nullptr;
  return &builder.vector({WeightSource::whole(module + ".sinks", {spec.heads}).with_rows(heads)}, DType::fp32);
}

}  // namespace

SelfAttention::SelfAttention(ModelBuilder& builder, const std::string& module, const AttentionSpec& spec)
    : spec_(spec),
      heads_(builder.attention_group().shard(spec.heads, "attention heads")),
      kv_heads_(builder.attention_group().shard_or_replicate(spec.kv_heads, "KV heads")),
      qkv_proj_(builder, qkv_sources(builder, module, spec, heads_, kv_heads_),
                {.max_rows = builder.limits().step_tokens, .bias = spec.qkv_bias, .producer = Producer::any_fp8}),
      o_proj_(builder,
              {projection(builder, module + ".o_proj", spec.hidden, spec.heads * spec.head_dim)
                   .with_columns(heads_.times(spec.head_dim))},
              // The ranks' results are summed, so only the first adds the bias.
              {.max_rows = builder.limits().step_tokens,
               .bias = spec.out_bias && heads_.first == 0,
               .producer = Producer::block_fp8}),
      attention_(builder, module,
                 {.heads = heads_.count,
                  .kv_heads = kv_heads_.count,
                  .head_dim = spec.head_dim,
                  .mask = spec.mask,
                  .output = o_proj_.input_format(),
                  .sinks = sinks_of(builder, module, spec, heads_)},
                 spec.rope, head_norms(builder, module, spec)),
      qkv_(builder.activations("qkv", builder.this_rank(), qkv_proj_.width())),
      attn_output_(builder, "attended", builder.limits().step_tokens, heads_.count * spec.head_dim,
                   o_proj_.input_format()) {
  if (spec.query_scales == nullptr) return;
  scale_queries_ = &scale_add_op(builder, builder.limits().step_tokens, spec.head_dim,
                                 {{"heads", heads_.count}, {"scale", "table"}, {"add", false}});
}

void SelfAttention::operator()(const Step& step, const Activations& x, const Tensor& out) const {
  const Tensor qkv = step.rows_of(qkv_);
  const auto heads_of = [&](size_t part) { return qkv_proj_.part_of(qkv, part).split_last(spec_.head_dim); };
  const Tensor q = heads_of(0);
  const Activations attn_output = attn_output_.rows_for(out);
  qkv_proj_(step.queue, x, qkv);
  if (scale_queries_ != nullptr) {
    using namespace scale_add;
    scale_queries_->launch(step.queue,
                           {{kX, q}, {kScales, spec_.query_scales}, {kScaleIds, step.positions}, {kOut, q}});
  }
  attention_.append(step, q, heads_of(1), heads_of(2));
  attention_.attend(step, q, attn_output);
  o_proj_(step.queue, attn_output, out);
}

}  // namespace tilewright
