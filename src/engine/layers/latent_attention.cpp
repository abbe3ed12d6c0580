#include "engine/layers/latent_attention.h"

#include "engine/layers/views.h"
#include "ops/attention/operands.h"
#include "ops/grouped_gemm/operands.h"
#include "ops/small/scale_add/operands.h"

namespace tilewright {
namespace {

// The two inner norms don't follow rms_norm_eps.
constexpr float kInnerEpsilon = 1e-6F;

const Tensor& per_head(Blueprint& blueprint, const std::string& name, int64_t heads, int64_t size) {
  return blueprint.scratch(name, blueprint.dtype(), {blueprint.limits().step_tokens, heads, size});
}

const Operation& head_copy(Blueprint& blueprint, int64_t heads, int64_t size) {
  return blueprint.operation(fmt::format("scale_add:tokens={},heads={},hidden={},add=0,dtype={}",
                                         blueprint.limits().step_tokens, heads, size, name_of(blueprint.dtype())));
}

void copy(const Operation& operation, const Step& step, const Tensor& from, const Tensor& to) {
  operation.launch(step.queue, {{scale_add::kX, from}, {scale_add::kOut, to}});
}

const Operation& head_products(Blueprint& blueprint, int64_t heads, int64_t outputs, int64_t inputs) {
  blueprint.require_token_counts(heads);
  return blueprint.operation(fmt::format("grouped_gemm:rows={}x{},n={},k={},layout=masked,dtype={}", heads,
                                         blueprint.limits().step_tokens, outputs, inputs, name_of(blueprint.dtype())));
}

void multiply_heads(const Operation& operation, const Step& step, const Tensor& x, const Tensor& weights,
                    const Tensor& out) {
  using namespace grouped_gemm;
  operation.launch(step.queue, {{kA, heads_first(x)},
                                {kB, weights},
                                {kOut, heads_first(out)},
                                {kRowCounts, step.token_counts.slice(0, 0, weights.shape[0])}});
}

// Each head has qk_nope_head_dim rows of kv_b_proj for its keys, and then v_dim for its values.
const Tensor& head_weights(Blueprint& blueprint, const LatentSpec& spec, const WeightSource& kv_b, bool of_keys) {
  std::vector<WeightSource> heads;
  for (int64_t row = 0; row < kv_b.rows.count; row += spec.qk_nope_head_dim + spec.v_dim) {
    heads.push_back(of_keys ? kv_b.widened().with_rows({row, spec.qk_nope_head_dim}).transpose()
                            : kv_b.widened().with_rows({row + spec.qk_nope_head_dim, spec.v_dim}));
  }
  return *blueprint.matrices(heads).values;
}

std::vector<WeightSource> compressing_sources(const Blueprint& blueprint, const std::string& module,
                                              const LatentSpec& spec) {
  const WeightSource kv =
      projection(blueprint, module + ".kv_a_proj_with_mqa", spec.latent + spec.rotary_dim, spec.hidden);
  if (spec.q_rank == 0) return {kv};
  return {projection(blueprint, module + ".q_a_proj", spec.q_rank, spec.hidden), kv};
}

std::optional<RmsNorm> query_norm(Blueprint& blueprint, const std::string& module, const LatentSpec& spec) {
  if (spec.q_rank == 0) return std::nullopt;
  return RmsNorm(blueprint, norm_weight(blueprint, module + ".q_a_layernorm", spec.q_rank), kInnerEpsilon);
}

WeightSource query_source(const Blueprint& blueprint, const std::string& module, const LatentSpec& spec, Range heads) {
  const bool direct = spec.q_rank == 0;
  return projection(blueprint, module + (direct ? ".q_proj" : ".q_b_proj"), spec.heads * spec.key_dim(),
                    direct ? spec.hidden : spec.q_rank)
      .with_rows(heads.times(spec.key_dim()));
}

WeightSource kv_b_source(const Blueprint& blueprint, const std::string& module, const LatentSpec& spec, Range heads) {
  const int64_t size = spec.qk_nope_head_dim + spec.v_dim;
  return projection(blueprint, module + ".kv_b_proj", spec.heads * size, spec.latent).with_rows(heads.times(size));
}

// The two forms round differently, and only the absorbed one can serve every step.
std::optional<ExpandedAttention> expanded_form(Blueprint& blueprint, const std::string& module, const LatentSpec& spec,
                                               Range heads) {
  if (blueprint.limits().deterministic) return std::nullopt;
  return ExpandedAttention(blueprint, spec, heads.count, kv_b_source(blueprint, module, spec, heads));
}

}  // namespace

AbsorbedAttention::AbsorbedAttention(Blueprint& blueprint, const LatentSpec& spec, int64_t heads,
                                     const WeightSource& kv_b)
    : spec_(spec),
      absorb_(head_products(blueprint, heads, spec.latent, spec.qk_nope_head_dim)),
      copy_rotated_(head_copy(blueprint, heads, spec.rotary_dim)),
      release_(head_products(blueprint, heads, spec.v_dim, spec.latent)),
      to_latent_(head_weights(blueprint, spec, kv_b, true)),
      to_values_(head_weights(blueprint, spec, kv_b, false)),
      queries_(per_head(blueprint, "latent queries", heads, spec.latent + spec.rotary_dim)),
      attended_(per_head(blueprint, "attended latents", heads, spec.latent)) {}

void AbsorbedAttention::operator()(const Step& step, const PagedAttention& cache, const Tensor& q,
                                   const Tensor& out) const {
  const Tensor queries = step.rows_of(queries_);
  const Tensor attended = step.rows_of(attended_);
  multiply_heads(absorb_, step, q.slice(2, 0, spec_.qk_nope_head_dim), to_latent_, queries.slice(2, 0, spec_.latent));
  copy(copy_rotated_, step, q.slice(2, spec_.qk_nope_head_dim, spec_.rotary_dim),
       queries.slice(2, spec_.latent, spec_.rotary_dim));
  cache.attend(step, queries, attended);
  multiply_heads(release_, step, attended, to_values_, out);
}

ExpandedAttention::ExpandedAttention(Blueprint& blueprint, const LatentSpec& spec, int64_t heads,
                                     const WeightSource& kv_b)
    : spec_(spec),
      expand_(blueprint, {kv_b}, {blueprint.limits().step_tokens}),
      copy_plain_(head_copy(blueprint, heads, spec.qk_nope_head_dim)),
      copy_rotated_(head_copy(blueprint, heads, spec.rotary_dim)),
      attention_(blueprint.operation(fmt::format(
          "attention:heads={0},kv_heads={0},head_dim={1},v_dim={2},page=1,index=slots,dtype={3},q_lens={4},kv_lens={4}",
          heads, spec.key_dim(), spec.v_dim, name_of(blueprint.dtype()), longest_chunks(blueprint.limits())))),
      expanded_(blueprint.activations("expanded latents", blueprint.this_rank(), kv_b.rows.count)),
      keys_(per_head(blueprint, "expanded keys", heads, spec.key_dim())),
      slots_(blueprint.counting(blueprint.limits().step_tokens)) {}

void ExpandedAttention::operator()(const Step& step, const LatentInputs& inputs, const Tensor& out) const {
  const Tensor expanded = step.rows_of(expanded_);
  const Tensor by_head = expanded.split_last(spec_.qk_nope_head_dim + spec_.v_dim);
  const Tensor keys = step.rows_of(keys_);
  expand_(step.queue, inputs.latent, expanded);
  copy(copy_plain_, step, by_head.slice(2, 0, spec_.qk_nope_head_dim), keys.slice(2, 0, spec_.qk_nope_head_dim));
  copy(copy_rotated_, step, repeated(inputs.rotated_key, 1, keys.shape[1]),
       keys.slice(2, spec_.qk_nope_head_dim, spec_.rotary_dim));
  // The step's rows are a cache with pages of one token.
  using namespace attention;
  attention_.launch(step.queue,
                    {{kQ, inputs.q},
                     {kK, repeated(keys, 1, 1)},
                     {kV, repeated(by_head.slice(2, spec_.qk_nope_head_dim, spec_.v_dim), 1, 1)},
                     {kOut, out},
                     {kQStarts, step.q_starts},
                     {kKvStarts, step.q_starts},
                     {kSlots, step.rows_of(slots_)}},
                    spec_.scale);
}

LatentAttention::LatentAttention(Blueprint& blueprint, const std::string& module, const LatentSpec& spec)
    : spec_(spec),
      heads_(blueprint.attention_group().share(spec.heads, "attention heads")),
      compress_(blueprint, compressing_sources(blueprint, module, spec), {blueprint.limits().step_tokens}),
      q_norm_(query_norm(blueprint, module, spec)),
      project_q_(blueprint, {query_source(blueprint, module, spec, heads_)}, {blueprint.limits().step_tokens}),
      latent_norm_(blueprint, norm_weight(blueprint, module + ".kv_a_layernorm", spec.latent), kInnerEpsilon),
      cache_(blueprint, module,
             {.heads = heads_.count,
              .kv_heads = 1,
              .head_dim = spec.rotary_dim,
              .latent = spec.latent,
              .scale = spec.scale},
             spec.rotation),
      absorbed_(blueprint, spec, heads_.count, kv_b_source(blueprint, module, spec, heads_)),
      expanded_(expanded_form(blueprint, module, spec, heads_)),
      project_out_(blueprint,
                   {projection(blueprint, module + ".o_proj", spec.hidden, spec.heads * spec.v_dim)
                        .with_columns(heads_.times(spec.v_dim))},
                   {blueprint.limits().step_tokens}),
      compressed_(
          blueprint.activations("compressed", blueprint.this_rank(), spec.q_rank + spec.latent + spec.rotary_dim)),
      q_(blueprint.activations("q", blueprint.this_rank(), heads_.count * spec.key_dim())),
      attended_(blueprint.activations("attended", blueprint.this_rank(), heads_.count * spec.v_dim)) {}

LatentInputs LatentAttention::project(const Step& step, const Tensor& x) const {
  const Tensor compressed = step.rows_of(compressed_);
  const Tensor compressed_q = compressed.slice(1, 0, spec_.q_rank);
  const Tensor latent = compressed.slice(1, spec_.q_rank, spec_.latent);
  const Tensor q = step.rows_of(q_);
  compress_(step.queue, x, compressed);
  if (q_norm_) (*q_norm_)(step.queue, compressed_q);
  project_q_(step.queue, q_norm_ ? compressed_q : x, q);
  latent_norm_(step.queue, latent);
  return {q.split_last(spec_.key_dim()), latent, compressed.slice(1, spec_.q_rank + spec_.latent, spec_.rotary_dim)};
}

void LatentAttention::operator()(const Step& step, const Tensor& x) const {
  const LatentInputs inputs = project(step, x);
  const Tensor attended = step.rows_of(attended_);
  cache_.append(step, inputs.q.slice(2, spec_.qk_nope_head_dim, spec_.rotary_dim), repeated(inputs.rotated_key, 1, 1),
                repeated(inputs.latent, 1, 1));
  if (step.reads_cache || !expanded_) {
    absorbed_(step, cache_, inputs.q, attended.split_last(spec_.v_dim));
  } else {
    (*expanded_)(step, inputs, attended.split_last(spec_.v_dim));
  }
  project_out_(step.queue, attended, x);
}

}  // namespace tilewright
