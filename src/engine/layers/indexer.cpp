#include "engine/layers/indexer.h"

#include <vector>

#include "engine/layers/paged_attention.h"
#include "engine/layers/views.h"
#include "ops/indexer/operands.h"
#include "ops/small/indexer_inputs/operands.h"

namespace tilewright {
namespace {

// The LayerNorm doesn't follow rms_norm_eps.
constexpr float kKeyEpsilon = 1e-6F;

// Checkpoints keep weights_proj in 16 bits without listing it, like a router. wk is small, and joins its GEMM.
std::vector<WeightSource> k_and_weights_sources(const ModelBuilder& builder, const std::string& module,
                                                const IndexerSpec& spec, int64_t hidden) {
  return {projection(builder, module + ".wk", spec.head_dim, hidden).upcast(),
          projection(builder, module + ".weights_proj", spec.heads, hidden, ModuleKind::router)};
}

const Operation& inputs_op(ModelBuilder& builder, const IndexerSpec& spec) {
  return builder.operation("indexer_inputs", {{"tokens", builder.limits().step_tokens},
                                              {"heads", spec.heads},
                                              {"head_dim", spec.head_dim},
                                              {"rotary_dim", spec.rope.table->shape[1]},
                                              {"pairs", spec.rope.interleaved ? "adjacent" : "halves"},
                                              {"page", builder.limits().page},
                                              {"dtype", builder.dtype()}});
}

const Operation& indexer_op(ModelBuilder& builder, const IndexerSpec& spec, int64_t top, Launched launched) {
  const EngineLimits& limits = builder.limits();
  const Problem::List q_lens =
      launched == Launched::in_decode ? Problem::List(limits.sequences, 1) : max_query_lens(limits);
  return builder.operation("indexer",
                           {{"heads", spec.heads},
                            {"head_dim", spec.head_dim},
                            {"top", top},
                            {"page", limits.page},
                            {"q_lens", q_lens},
                            {"kv_lens", Problem::List(limits.sequences, limits.context)}},
                           {}, {launched});
}

}  // namespace

WeightSource Indexer::query_source(const ModelBuilder& builder, const std::string& module, const IndexerSpec& spec,
                                   int64_t q_lora_rank) {
  return projection(builder, module + ".wq_b", spec.heads * spec.head_dim, q_lora_rank);
}

const Tensor& Indexer::picks(ModelBuilder& builder, int64_t top) {
  return builder.scratch("indexer picks", DType::int32, {builder.limits().step_tokens, top});
}

Indexer::Indexer(ModelBuilder& builder, const std::string& module, const IndexerSpec& spec, int64_t hidden, int64_t top)
    : spec_(spec),
      k_and_weights_proj_(builder, k_and_weights_sources(builder, module, spec, hidden),
                          {.max_rows = builder.limits().step_tokens}),
      k_norm_(builder.vector({WeightSource::whole(module + ".k_norm.weight", {spec.head_dim})}, DType::fp32)),
      k_bias_(builder.vector({WeightSource::whole(module + ".k_norm.bias", {spec.head_dim})}, DType::fp32)),
      make_inputs_(inputs_op(builder, spec)),
      prefill_(indexer_op(builder, spec, top, Launched::in_prefill)),
      decode_(indexer_op(builder, spec, top, Launched::in_decode)),
      cache_(builder.layer_cache(module)),
      keys_(builder.cache(cache_, "keys", ModelBuilder::kFp8, {spec.head_dim})),
      k_scales_(builder.cache(cache_, "scales", DType::fp32, {})),
      k_and_weights_(builder.activations("indexer projections", builder.this_rank(), k_and_weights_proj_.width())),
      queries_(builder.scratch("indexer queries", ModelBuilder::kFp8,
                               {builder.limits().step_tokens, spec.heads, spec.head_dim})),
      weights_(builder.scratch("indexer weights", DType::fp32, {builder.limits().step_tokens, spec.heads})),
      picks_(picks(builder, top)) {}

void Indexer::operator()(const Step& step, const Tensor& x, const Tensor& q) const {
  append(step, x, q);
  if (step.tokens() != step.expanded.tokens) pick(step);
}

void Indexer::append(const Step& step, const Tensor& x, const Tensor& q) const {
  using namespace indexer_inputs;
  const Tensor projected = step.rows_of(k_and_weights_);
  k_and_weights_proj_(step.queue, x, projected);
  make_inputs_.launch(step.queue,
                      {{kQ, q.split_last(spec_.head_dim)},
                       {kK, k_and_weights_proj_.part_of(projected, 0)},
                       {kWeights, k_and_weights_proj_.part_of(projected, 1)},
                       {kKNorm, k_norm_},
                       {kKBias, k_bias_},
                       {kPositions, step.positions},
                       {kCosSin, spec_.rope.table},
                       {kSlots, step.pages_of(cache_).slot_mapping},
                       {kQOut, step.rows_of(queries_)},
                       {kWeightsOut, step.rows_of(weights_)},
                       {kKCache, keys_},
                       {kKScales, k_scales_}},
                      kKeyEpsilon);
}

void Indexer::pick(const Step& step) const {
  using namespace indexer;
  const int64_t sequences = step.sequences() - step.expanded.sequences;
  const Tensor q = queries_.slice(0, 0, step.tokens() - step.expanded.tokens);
  (q.shape[0] == sequences ? decode_ : prefill_)
      .launch(step.queue, {{kQ, q},
                           {kWeights, rows_for(weights_, q)},
                           {kK, keys_},
                           {kKScales, k_scales_},
                           {kIndices, rows_for(picks_, q)},
                           {kQStarts, step.q_starts.slice(0, 0, sequences + 1)},
                           {kKvLens, step.kv_lens.slice(0, 0, sequences)},
                           {kBlockTable, step.pages_of(cache_).block_table.slice(0, 0, sequences)}});
}

}  // namespace tilewright
