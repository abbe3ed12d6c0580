#include "engine/layers/mla_forms.h"

#include <algorithm>

#include "engine/layers/basic.h"
#include "engine/layers/views.h"
#include "ops/attention/operands.h"
#include "ops/grouped_gemm/operands.h"
#include "ops/small/merge/operands.h"
#include "ops/small/scale_add/operands.h"

namespace tilewright {
namespace {

// With fewer keys, a chunk's launches would cost a GPU more time than expanding saves.
constexpr int64_t kMinGpuChunkTokens = 4096;

const Tensor& per_head(ModelBuilder& builder, const std::string& name, int64_t heads, int64_t size) {
  return builder.scratch(name, builder.dtype(), {builder.limits().step_tokens, heads, size});
}

const Operation& head_copy(ModelBuilder& builder, int64_t tokens, int64_t heads, int64_t size) {
  return scale_add_op(builder, tokens, size, {{"heads", heads}, {"add", false}});
}

void copy(const Operation& operation, const Queue& queue, const Tensor& from, const Tensor& to) {
  operation.launch(queue, {{scale_add::kX, from}, {scale_add::kOut, to}});
}

const Operation& batched_gemm(ModelBuilder& builder, int64_t heads, int64_t outputs, int64_t inputs,
                              const ActivationFormat& output = {}) {
  builder.require_token_counts(heads);
  return builder.operation("grouped_gemm",
                           {{"rows", Problem::List(heads, builder.limits().step_tokens)},
                            {"n", outputs},
                            {"k", inputs},
                            {"layout", "masked"},
                            {"dtype", builder.dtype()}},
                           output_settings(output));
}

// x, out and its scales are [tokens, heads, size].
void launch_batched_gemm(const Operation& operation, const Step& step, const Tensor& x, const Tensor& weights,
                         const Tensor& out, const std::optional<Tensor>& out_scales = {}) {
  using namespace grouped_gemm;
  operation.launch(step.queue, {{kA, heads_first(x)},
                                {kB, weights},
                                {kOut, heads_first(out)},
                                {kOutScales, out_scales ? std::optional(heads_first(*out_scales)) : std::nullopt},
                                {kRowCounts, step.token_counts.slice(0, 0, weights.shape[0])}});
}

// Each head has qk_nope_head_dim rows of kv_b_proj for its keys, and then v_head_dim for its values.
const Tensor& head_weights(ModelBuilder& builder, const MlaSpec& spec, const WeightSource& kv_b, bool of_keys) {
  std::vector<WeightSource> heads;
  for (int64_t row = 0; row < kv_b.rows.count; row += spec.qk_nope_head_dim + spec.v_head_dim) {
    heads.push_back(of_keys ? kv_b.with_rows({row, spec.qk_nope_head_dim}).transpose()
                            : kv_b.upcast().with_rows({row + spec.qk_nope_head_dim, spec.v_head_dim}));
  }
  return *builder.matrices(heads).values;
}

// The expanded rows are a cache with pages of one token.
const Operation& mha(ModelBuilder& builder, const MlaSpec& spec, int64_t heads, const Problem::List& kv_lens,
                     const Problem::Settings& more) {
  return builder.operation("attention",
                           {{"heads", heads},
                            {"kv_heads", heads},
                            {"head_dim", spec.qk_head_dim()},
                            {"v_dim", spec.v_head_dim},
                            {"page", 1},
                            {"index", "slots"},
                            {"dtype", builder.dtype()},
                            {"q_lens", max_query_lens(builder.limits())},
                            {"kv_lens", kv_lens}},
                           more, {Launched::in_prefill});
}

const Operation& merge_op(ModelBuilder& builder, const MlaSpec& spec, int64_t heads, DType out_dtype) {
  return builder.operation("merge", {{"tokens", builder.limits().step_tokens},
                                     {"heads", heads},
                                     {"v_dim", spec.v_head_dim},
                                     {"dtype", DType::fp32},
                                     {"out_dtype", out_dtype}});
}

}  // namespace

AbsorbedAttention::AbsorbedAttention(ModelBuilder& builder, const MlaSpec& spec, int64_t heads,
                                     const WeightSource& kv_b, const ActivationFormat& output)
    : spec_(spec),
      q_up_gemm_(batched_gemm(builder, heads, spec.kv_lora_rank, spec.qk_nope_head_dim)),
      copy_rope_(head_copy(builder, builder.limits().step_tokens, heads, spec.qk_rope_head_dim)),
      v_up_gemm_(batched_gemm(builder, heads, spec.v_head_dim, spec.kv_lora_rank, output)),
      w_uk_(head_weights(builder, spec, kv_b, true)),
      w_uv_(head_weights(builder, spec, kv_b, false)),
      queries_(per_head(builder, "latent queries", heads, spec.kv_lora_rank + spec.qk_rope_head_dim)),
      attn_output_(builder.activations("attended latents", builder.this_rank(), heads * spec.kv_lora_rank)) {}

void AbsorbedAttention::operator()(const Step& step, const PagedAttention& cache, const Tensor& q, const Tensor* picks,
                                   const Activations& out) const {
  const Tensor queries = rows_for(queries_, q);
  const Tensor attn_output = rows_for(attn_output_, q);
  launch_batched_gemm(q_up_gemm_, step, q.slice(2, 0, spec_.qk_nope_head_dim), w_uk_,
                      queries.slice(2, 0, spec_.kv_lora_rank));
  copy(copy_rope_, step.queue, q.slice(2, spec_.qk_nope_head_dim, spec_.qk_rope_head_dim),
       queries.slice(2, spec_.kv_lora_rank, spec_.qk_rope_head_dim));
  cache.attend(step, queries, attn_output, picks);
  const auto by_head = [&](const Tensor& rows) { return rows.split_last(rows.shape[1] / q.shape[1]); };
  launch_batched_gemm(v_up_gemm_, step, by_head(attn_output), w_uv_, by_head(out.values),
                      out.scales ? std::optional(by_head(*out.scales)) : std::nullopt);
}

ExpansionRule ExpandedAttention::rule_for(const ModelBuilder& builder, const MlaSpec& spec) {
  const EngineLimits& limits = builder.limits();
  // Both forms have the RoPE part of a score. The rest is a latent for QK and again for PV, or else this.
  const int64_t expanded = spec.qk_nope_head_dim + spec.v_head_dim;
  // The two forms round differently, and only the absorbed one can serve every step.
  if (limits.deterministic || expanded >= 2 * spec.kv_lora_rank) return {};
  ExpansionRule rule{static_cast<double>(spec.kv_lora_rank * expanded),
                     static_cast<double>(2 * spec.kv_lora_rank - expanded), limits.step_tokens};
  if (spec.top != 0) rule.max_keys = spec.top;
  if (builder.platform() != Platform::cpu) {
    rule.chunk_tokens = std::max(limits.step_tokens, std::min(kMinGpuChunkTokens, rule.max_prefix_tokens(limits)));
  }
  return rule;
}

ExpandedAttention::ExpandedAttention(ModelBuilder& builder, const MlaSpec& spec, int64_t heads,
                                     const WeightSource& kv_b, const ActivationFormat& output)
    : spec_(spec),
      chunk_tokens_(builder.expansion_rule().chunk_tokens),
      gather_(PagedAttention::gather_op(builder, chunk_tokens_, spec.kv_lora_rank + spec.qk_rope_head_dim)),
      kv_b_proj_(builder, {kv_b}, {.max_rows = chunk_tokens_, .launched = Launched::in_prefill}),
      copy_nope_(head_copy(builder, chunk_tokens_, heads, spec.qk_nope_head_dim)),
      copy_rope_(head_copy(builder, chunk_tokens_, heads, spec.qk_rope_head_dim)),
      attend_without_prefix_(mha(builder, spec, heads, max_query_lens(builder.limits()), output_settings(output))),
      attend_to_new_tokens_(
          mha(builder, spec, heads, max_query_lens(builder.limits()), {{"lse", true}, {"out_dtype", DType::fp32}})),
      attend_to_prefix_(
          mha(builder, spec, heads,
              Problem::List(builder.limits().sequences, std::min(chunk_tokens_, builder.limits().context)),
              {{"prefix", true}, {"lse", true}, {"out_dtype", DType::fp32}})),
      merge_(merge_op(builder, spec, heads, DType::fp32)),
      gathered_(builder.scratch("gathered latents", builder.dtype(),
                                {chunk_tokens_, spec.kv_lora_rank + spec.qk_rope_head_dim})),
      expanded_(builder.scratch("expanded latents", builder.dtype(), {chunk_tokens_, kv_b.rows.count})),
      keys_(builder.scratch("expanded keys", builder.dtype(), {chunk_tokens_, heads, spec.qk_head_dim()})),
      slots_(builder.arange(chunk_tokens_)),
      total_(builder, "merged attention", heads, spec.v_head_dim),
      of_chunk_(builder, "attention to a chunk", heads, spec.v_head_dim) {
  if (!output.is_fp8()) {
    last_merge_ = &merge_op(builder, spec, heads, builder.dtype());
  } else {
    quantize_.emplace(builder, DType::fp32, builder.limits().step_tokens, heads * spec.v_head_dim, output);
  }
}

ExpandedAttention::PartialResult::PartialResult(ModelBuilder& builder, const std::string& name, int64_t heads,
                                                int64_t size)
    : out(builder.scratch(name, DType::fp32, {builder.limits().step_tokens, heads * size})),
      lse(builder.scratch("lse of " + name, DType::fp32, {builder.limits().step_tokens, heads})) {}

void ExpandedAttention::operator()(const Step& step, const PagedAttention& cache, const Tensor& q,
                                   const Tensor& latents, const Activations& out) const {
  const Tensor& starts = step.expanded.q_starts;
  const std::vector<PrefixChunk>& chunks = step.expanded.chunks;
  const KeysAndValues kv = expand(step.queue, latents);
  if (chunks.empty()) return attend(attend_without_prefix_, step.queue, q, starts, kv, starts, out);
  const Tensor total = rows_for(total_.out, q);
  attend(attend_to_new_tokens_, step.queue, q, starts, kv, starts, total, rows_for(total_.lse, q));
  for (const PrefixChunk& chunk : chunks) {
    const bool finishes = last_merge_ != nullptr && &chunk == &chunks.back();
    add_chunk(step.queue, cache, chunk, q, finishes ? *last_merge_ : merge_, finishes ? out.values : total);
  }
  if (quantize_) (*quantize_)(step.queue, total, out);
}

void ExpandedAttention::add_chunk(const Queue& queue, const PagedAttention& cache, const PrefixChunk& chunk,
                                  const Tensor& q, const Operation& merge, const Tensor& out) const {
  const auto rows_of = [&](const Tensor& all) { return all.slice(0, chunk.rows.first, chunk.rows.count); };
  const auto heads_of = [&](const Tensor& all) { return rows_of(all).split_last(spec_.v_head_dim); };
  const Tensor latents = rows_for(gathered_, chunk.slots);
  cache.gather(gather_, queue, chunk.slots, latents);
  attend(attend_to_prefix_, queue, rows_of(q), chunk.q_starts, expand(queue, latents), chunk.kv_starts,
         rows_of(of_chunk_.out), rows_of(of_chunk_.lse));
  merge.launch(queue, {{merge::kA, heads_of(total_.out)},
                       {merge::kALse, rows_of(total_.lse)},
                       {merge::kB, heads_of(of_chunk_.out)},
                       {merge::kBLse, rows_of(of_chunk_.lse)},
                       {merge::kOut, heads_of(out)},
                       {merge::kLse, rows_of(total_.lse)}});
}

ExpandedAttention::KeysAndValues ExpandedAttention::expand(const Queue& queue, const Tensor& latents) const {
  const int64_t nope = spec_.qk_nope_head_dim, rope = spec_.qk_rope_head_dim;
  const Tensor expanded = rows_for(expanded_, latents);
  const Tensor by_head = expanded.split_last(nope + spec_.v_head_dim);
  const Tensor keys = rows_for(keys_, latents);
  kv_b_proj_(queue, latents.slice(1, 0, spec_.kv_lora_rank), expanded);
  copy(copy_nope_, queue, by_head.slice(2, 0, nope), keys.slice(2, 0, nope));
  copy(copy_rope_, queue, repeated(latents.slice(1, spec_.kv_lora_rank, rope), 1, keys.shape[1]),
       keys.slice(2, nope, rope));
  return {repeated(keys, 1, 1), repeated(by_head.slice(2, nope, spec_.v_head_dim), 1, 1), rows_for(slots_, latents)};
}

void ExpandedAttention::attend(const Operation& operation, const Queue& queue, const Tensor& q, const Tensor& q_starts,
                               const KeysAndValues& kv, const Tensor& kv_starts, const Activations& out,
                               const std::optional<Tensor>& lse) const {
  using namespace attention;
  operation.launch(queue,
                   {{kQ, q},
                    {kK, kv.k},
                    {kV, kv.v},
                    {kOut, out.values.split_last(spec_.v_head_dim)},
                    {kOutScales, out.scales},
                    {kQStarts, q_starts},
                    {kKvStarts, kv_starts},
                    {kSlots, kv.slots},
                    {kLse, lse}},
                   spec_.scale);
}

}  // namespace tilewright
