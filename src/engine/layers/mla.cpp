#include "engine/layers/mla.h"

#include "engine/layers/views.h"
#include "ops/attention/operands.h"
#include "ops/grouped_gemm/operands.h"
#include "ops/small/scale_add/operands.h"

namespace tilewright {
namespace {

// The two inner norms don't follow rms_norm_eps.
constexpr float kInnerEpsilon = 1e-6F;

const Tensor& per_head(ModelBuilder& builder, const std::string& name, int64_t heads, int64_t size) {
  return builder.scratch(name, builder.dtype(), {builder.limits().step_tokens, heads, size});
}

const Operation& head_copy(ModelBuilder& builder, int64_t heads, int64_t size) {
  return scale_add_op(builder, builder.limits().step_tokens, size, {{"heads", heads}, {"add", false}});
}

void copy(const Operation& operation, const Step& step, const Tensor& from, const Tensor& to) {
  operation.launch(step.queue, {{scale_add::kX, from}, {scale_add::kOut, to}});
}

const Operation& batched_gemm(ModelBuilder& builder, int64_t heads, int64_t outputs, int64_t inputs) {
  builder.require_token_counts(heads);
  return builder.operation("grouped_gemm", {{"rows", Problem::List(heads, builder.limits().step_tokens)},
                                            {"n", outputs},
                                            {"k", inputs},
                                            {"layout", "masked"},
                                            {"dtype", builder.dtype()}});
}

void launch_batched_gemm(const Operation& operation, const Step& step, const Tensor& x, const Tensor& weights,
                         const Tensor& out) {
  using namespace grouped_gemm;
  operation.launch(step.queue, {{kA, heads_first(x)},
                                {kB, weights},
                                {kOut, heads_first(out)},
                                {kRowCounts, step.token_counts.slice(0, 0, weights.shape[0])}});
}

// Each head has qk_nope_head_dim rows of kv_b_proj for its keys, and then v_head_dim for its values.
const Tensor& head_weights(ModelBuilder& builder, const MlaSpec& spec, const WeightSource& kv_b, bool of_keys) {
  std::vector<WeightSource> heads;
  for (int64_t row = 0; row < kv_b.rows.count; row += spec.qk_nope_head_dim + spec.v_head_dim) {
    heads.push_back(of_keys ? kv_b.upcast().with_rows({row, spec.qk_nope_head_dim}).transpose()
                            : kv_b.upcast().with_rows({row + spec.qk_nope_head_dim, spec.v_head_dim}));
  }
  return *builder.matrices(heads).values;
}

std::vector<WeightSource> qkv_a_sources(const ModelBuilder& builder, const std::string& module, const MlaSpec& spec) {
  const WeightSource kv =
      projection(builder, module + ".kv_a_proj_with_mqa", spec.kv_lora_rank + spec.qk_rope_head_dim, spec.hidden);
  if (spec.q_lora_rank == 0) return {kv};
  return {projection(builder, module + ".q_a_proj", spec.q_lora_rank, spec.hidden), kv};
}

std::optional<RmsNorm> query_norm(ModelBuilder& builder, const std::string& module, const MlaSpec& spec) {
  if (spec.q_lora_rank == 0) return std::nullopt;
  return RmsNorm(builder, norm_weight(builder, module + ".q_a_layernorm", spec.q_lora_rank), kInnerEpsilon);
}

WeightSource query_source(const ModelBuilder& builder, const std::string& module, const MlaSpec& spec, Range heads) {
  const bool direct = spec.q_lora_rank == 0;
  return projection(builder, module + (direct ? ".q_proj" : ".q_b_proj"), spec.heads * spec.qk_head_dim(),
                    direct ? spec.hidden : spec.q_lora_rank)
      .with_rows(heads.times(spec.qk_head_dim()));
}

WeightSource kv_b_source(const ModelBuilder& builder, const std::string& module, const MlaSpec& spec, Range heads) {
  const int64_t size = spec.qk_nope_head_dim + spec.v_head_dim;
  return projection(builder, module + ".kv_b_proj", spec.heads * size, spec.kv_lora_rank).with_rows(heads.times(size));
}

// The two forms round differently, and only the absorbed one can serve every step.
std::optional<ExpandedAttention> expanded_form(ModelBuilder& builder, const std::string& module, const MlaSpec& spec,
                                               Range heads) {
  if (builder.limits().deterministic) return std::nullopt;
  return ExpandedAttention(builder, spec, heads.count, kv_b_source(builder, module, spec, heads));
}

}  // namespace

AbsorbedAttention::AbsorbedAttention(ModelBuilder& builder, const MlaSpec& spec, int64_t heads,
                                     const WeightSource& kv_b)
    : spec_(spec),
      q_up_gemm_(batched_gemm(builder, heads, spec.kv_lora_rank, spec.qk_nope_head_dim)),
      copy_rope_(head_copy(builder, heads, spec.qk_rope_head_dim)),
      v_up_gemm_(batched_gemm(builder, heads, spec.v_head_dim, spec.kv_lora_rank)),
      w_uk_(head_weights(builder, spec, kv_b, true)),
      w_uv_(head_weights(builder, spec, kv_b, false)),
      queries_(per_head(builder, "latent queries", heads, spec.kv_lora_rank + spec.qk_rope_head_dim)),
      attn_output_(per_head(builder, "attended latents", heads, spec.kv_lora_rank)) {}

void AbsorbedAttention::operator()(const Step& step, const PagedAttention& cache, const Tensor& q,
                                   const Tensor& out) const {
  const Tensor queries = step.rows_of(queries_);
  const Tensor attn_output = step.rows_of(attn_output_);
  launch_batched_gemm(q_up_gemm_, step, q.slice(2, 0, spec_.qk_nope_head_dim), w_uk_,
                      queries.slice(2, 0, spec_.kv_lora_rank));
  copy(copy_rope_, step, q.slice(2, spec_.qk_nope_head_dim, spec_.qk_rope_head_dim),
       queries.slice(2, spec_.kv_lora_rank, spec_.qk_rope_head_dim));
  cache.attend(step, queries, attn_output);
  launch_batched_gemm(v_up_gemm_, step, attn_output, w_uv_, out);
}

ExpandedAttention::ExpandedAttention(ModelBuilder& builder, const MlaSpec& spec, int64_t heads,
                                     const WeightSource& kv_b)
    : spec_(spec),
      kv_b_proj_(builder, {kv_b}, {builder.limits().step_tokens}),
      copy_nope_(head_copy(builder, heads, spec.qk_nope_head_dim)),
      copy_rope_(head_copy(builder, heads, spec.qk_rope_head_dim)),
      attention_(builder.operation("attention", {{"heads", heads},
                                                 {"kv_heads", heads},
                                                 {"head_dim", spec.qk_head_dim()},
                                                 {"v_dim", spec.v_head_dim},
                                                 {"page", 1},
                                                 {"index", "slots"},
                                                 {"dtype", builder.dtype()},
                                                 {"q_lens", max_query_lens(builder.limits())},
                                                 {"kv_lens", max_query_lens(builder.limits())}})),
      expanded_(builder.activations("expanded latents", builder.this_rank(), kv_b.rows.count)),
      keys_(per_head(builder, "expanded keys", heads, spec.qk_head_dim())),
      slots_(builder.arange(builder.limits().step_tokens)) {}

void ExpandedAttention::operator()(const Step& step, const MlaInputs& inputs, const Tensor& out) const {
  const Tensor expanded = step.rows_of(expanded_);
  const Tensor by_head = expanded.split_last(spec_.qk_nope_head_dim + spec_.v_head_dim);
  const Tensor keys = step.rows_of(keys_);
  kv_b_proj_(step.queue, inputs.kv_c, expanded);
  copy(copy_nope_, step, by_head.slice(2, 0, spec_.qk_nope_head_dim), keys.slice(2, 0, spec_.qk_nope_head_dim));
  copy(copy_rope_, step, repeated(inputs.k_pe, 1, keys.shape[1]),
       keys.slice(2, spec_.qk_nope_head_dim, spec_.qk_rope_head_dim));
  // The step's rows are a cache with pages of one token.
  using namespace attention;
  attention_.launch(step.queue,
                    {{kQ, inputs.q},
                     {kK, repeated(keys, 1, 1)},
                     {kV, repeated(by_head.slice(2, spec_.qk_nope_head_dim, spec_.v_head_dim), 1, 1)},
                     {kOut, out},
                     {kQStarts, step.q_starts},
                     {kKvStarts, step.q_starts},
                     {kSlots, step.rows_of(slots_)}},
                    spec_.scale);
}

MlaAttention::MlaAttention(ModelBuilder& builder, const std::string& module, const MlaSpec& spec)
    : spec_(spec),
      heads_(builder.attention_group().shard(spec.heads, "attention heads")),
      qkv_a_proj_(builder, qkv_a_sources(builder, module, spec), {builder.limits().step_tokens}),
      q_a_norm_(query_norm(builder, module, spec)),
      q_proj_(builder, {query_source(builder, module, spec, heads_)}, {builder.limits().step_tokens}),
      kv_a_norm_(builder, norm_weight(builder, module + ".kv_a_layernorm", spec.kv_lora_rank), kInnerEpsilon),
      cache_(builder, module,
             {.heads = heads_.count,
              .kv_heads = 1,
              .head_dim = spec.qk_rope_head_dim,
              .kv_lora_rank = spec.kv_lora_rank,
              .scale = spec.scale},
             spec.rope),
      absorbed_(builder, spec, heads_.count, kv_b_source(builder, module, spec, heads_)),
      expanded_(expanded_form(builder, module, spec, heads_)),
      o_proj_(builder,
              {projection(builder, module + ".o_proj", spec.hidden, spec.heads * spec.v_head_dim)
                   .with_columns(heads_.times(spec.v_head_dim))},
              {builder.limits().step_tokens}),
      qkv_a_(builder.activations("compressed", builder.this_rank(),
                                 spec.q_lora_rank + spec.kv_lora_rank + spec.qk_rope_head_dim)),
      q_(builder.activations("q", builder.this_rank(), heads_.count * spec.qk_head_dim())),
      attn_output_(builder.activations("attended", builder.this_rank(), heads_.count * spec.v_head_dim)) {}

MlaInputs MlaAttention::project(const Step& step, const Tensor& x) const {
  const Tensor qkv_a = step.rows_of(qkv_a_);
  const Tensor q_c = qkv_a.slice(1, 0, spec_.q_lora_rank);
  const Tensor kv_c = qkv_a.slice(1, spec_.q_lora_rank, spec_.kv_lora_rank);
  const Tensor q = step.rows_of(q_);
  qkv_a_proj_(step.queue, x, qkv_a);
  if (q_a_norm_) (*q_a_norm_)(step.queue, q_c);
  q_proj_(step.queue, q_a_norm_ ? q_c : x, q);
  kv_a_norm_(step.queue, kv_c);
  return {q.split_last(spec_.qk_head_dim()), kv_c,
          qkv_a.slice(1, spec_.q_lora_rank + spec_.kv_lora_rank, spec_.qk_rope_head_dim)};
}

void MlaAttention::operator()(const Step& step, const Tensor& x) const {
  const MlaInputs inputs = project(step, x);
  const Tensor attn_output = step.rows_of(attn_output_);
  cache_.append(step, inputs.q.slice(2, spec_.qk_nope_head_dim, spec_.qk_rope_head_dim), repeated(inputs.k_pe, 1, 1),
                repeated(inputs.kv_c, 1, 1));
  if (step.reads_cache || !expanded_) {
    absorbed_(step, cache_, inputs.q, attn_output.split_last(spec_.v_head_dim));
  } else {
    (*expanded_)(step, inputs, attn_output.split_last(spec_.v_head_dim));
  }
  o_proj_(step.queue, attn_output, x);
}

}  // namespace tilewright
