#include "engine/layers/paged_attention.h"

#include <algorithm>
#include <iterator>
#include <optional>

#include "ops/attention/operands.h"
#include "ops/small/embedding/operands.h"
#include "ops/small/rope/operands.h"

namespace tilewright {
namespace {

Problem::Settings cache_settings(const ModelBuilder& builder, const PagedShape& shape) {
  return {
      {"heads", shape.heads},     {"kv_heads", shape.kv_heads},
      {"v_dim", shape.v_dim()},   {"page", builder.limits().page},
      {"dtype", builder.dtype()}, {"kv_dtype", builder.precision().has_fp8_cache() ? "fp8" : name_of(builder.dtype())}};
}

const Operation& rope_op(ModelBuilder& builder, const PagedShape& shape, const RopeSpec& rope_spec,
                         const HeadNorms& norms) {
  PagedShape written = shape;
  if (!shape.kv_source.empty()) written.kv_heads = 0;
  return builder.operation("rope", cache_settings(builder, written),
                           {{"tokens", builder.limits().step_tokens},
                            {"head_dim", shape.head_dim},
                            {"rotary_dim", rope_spec.rotary_dim()},
                            {"pairs", rope_spec.interleaved ? "adjacent" : "halves"},
                            {"qk_norm", norms.q_weight != nullptr},
                            {"zero_centered", norms.zero_centered},
                            {"v_norm", norms.v_norm}});
}

Problem::Settings attention_settings(const ModelBuilder& builder, const PagedShape& shape) {
  Problem::Settings settings = cache_settings(builder, shape);
  settings.insert(settings.end(), {{"head_dim", shape.kv_lora_rank + shape.head_dim},
                                   {"v_in_k", shape.kv_lora_rank != 0},
                                   {"window", shape.mask.window},
                                   {"chunk", shape.mask.chunk},
                                   {"top", shape.top},
                                   {"sinks", shape.sinks != nullptr},
                                   {"kv_lens", Problem::List(builder.limits().sequences, builder.limits().context)}});
  if (shape.softcap != 0) settings.emplace_back("softcap", shape.softcap);
  std::ranges::copy(output_settings(shape.output), std::back_inserter(settings));
  return settings;
}

DType cache_dtype(const ModelBuilder& builder) {
  return builder.precision().has_fp8_cache() ? ModelBuilder::kFp8 : builder.dtype();
}

// `part` is k or v. The names are those that ModelOpt, llm-compressor, AutoFP8, Quark and vLLM write.
const Tensor* cache_scale(ModelBuilder& builder, const std::string& module, char part) {
  if (!builder.precision().has_fp8_cache()) return nullptr;
  return &builder.cache_scale({fmt::format("{0}.{1}_proj.{1}_scale", module, part),
                               fmt::format("{}.{}_scale", module, part), fmt::format("{}.attn.{}_scale", module, part),
                               fmt::format("{}.{}_proj.output_scale", module, part), module + ".kv_scale"});
}

}  // namespace

Problem::List max_query_lens(const EngineLimits& limits) {
  Problem::List lengths;
  for (int64_t left = limits.step_tokens; std::ssize(lengths) < limits.sequences; left -= lengths.back()) {
    lengths.push_back(std::min(left, limits.context));
  }
  return lengths;
}

PagedAttention::PagedAttention(ModelBuilder& builder, const std::string& module, const PagedShape& shape,
                               const RopeSpec& rope_spec, const HeadNorms& norms)
    : shape_(shape),
      cos_sin_(rope_spec.table),
      norms_(norms),
      rope_(rope_op(builder, shape, rope_spec, norms)),
      prefill_(builder.operation("attention", attention_settings(builder, shape),
                                 {{"q_lens", max_query_lens(builder.limits())}}, {Launched::in_prefill})),
      decode_(builder.operation("decode", attention_settings(builder, shape), {}, {Launched::in_decode})),
      cache_(builder.layer_cache(module, shape.mask)),
      keys_(builder.cache(cache_, "keys", cache_dtype(builder), {shape.kv_heads, shape.kv_lora_rank + shape.head_dim})),
      values_(shape.kv_lora_rank == 0
                  ? &builder.cache(cache_, "values", cache_dtype(builder), {shape.kv_heads, shape.head_dim})
                  : nullptr),
      k_scale_(cache_scale(builder, module, 'k')),
      v_scale_(shape.kv_lora_rank == 0 ? cache_scale(builder, module, 'v') : k_scale_) {
  if (shape.kv_lora_rank == 0) return;
  for (const char* name : {".v_scale", ".v_proj.v_scale", ".attn.v_scale"}) builder.skip(module + name);
}

void PagedAttention::append(const Step& step, const Tensor& q, const Tensor& k, const Tensor& v) const {
  using namespace rope;
  const bool rotates = cos_sin_ != nullptr;
  rope_.launch(step.queue,
               {{kQ, rotates || norms_.q_weight != nullptr ? &q : nullptr},
                {kK, k},
                {kV, v},
                {kPositions, rotates ? &step.positions : nullptr},
                {kCosSin, cos_sin_},
                {kSlots, step.pages_of(cache_).slot_mapping},
                {kKCache, keys_.slice(3, shape_.kv_lora_rank, shape_.head_dim)},
                {kVCache, values_ != nullptr ? *values_ : keys_.slice(3, 0, shape_.kv_lora_rank)},
                {kKScale, k_scale_},
                {kVScale, v_scale_},
                {kQNorm, norms_.q_weight},
                {kKNorm, norms_.k_weight}},
               norms_.epsilon);
}

void PagedAttention::rotate(const Step& step, const Tensor& q) const {
  using namespace rope;
  const Tensor* positions = cos_sin_ != nullptr ? &step.positions : nullptr;
  rope_.launch(step.queue, {{kQ, q}, {kPositions, positions}, {kCosSin, cos_sin_}, {kQNorm, norms_.q_weight}},
               norms_.epsilon);
}

void PagedAttention::attend(const Step& step, const Tensor& q, const Activations& out, const Tensor* lists) const {
  using namespace attention;
  const int64_t sequences = step.sequences() - step.expanded.sequences;
  const bool decodes = q.shape[0] == sequences;
  const Tensor q_starts = step.q_starts.slice(0, 0, sequences + 1);
  (decodes ? decode_ : prefill_)
      .launch(step.queue,
              {{kQ, q},
               {kK, keys_},
               {kV, values_},
               {kOut, out.values.split_last(shape_.v_dim())},
               {kOutScales, out.scales},
               {kQStarts, decodes ? nullptr : &q_starts},
               {kKvLens, step.kv_lens.slice(0, 0, sequences)},
               {kBlockTable, step.pages_of(cache_).block_table.slice(0, 0, sequences)},
               {kIndices, lists != nullptr ? std::optional(lists->slice(0, 0, q.shape[0])) : std::nullopt},
               {kSinks, shape_.sinks},
               {kKScale, k_scale_},
               {kVScale, values_ != nullptr ? v_scale_ : nullptr}},
              shape_.scale);
}

const Operation& PagedAttention::gather_op(ModelBuilder& builder, int64_t max_slots, int64_t size) {
  return builder.operation("embedding", {{"tokens", max_slots},
                                         {"hidden", size},
                                         {"dtype", builder.dtype()},
                                         {"table_dtype", builder.precision().has_fp8_cache() ? "fp8" : "auto"}});
}

// With one head, the pages are rows end to end on every device.
void PagedAttention::gather(const Operation& operation, const Queue& queue, const Tensor& slots,
                            const Tensor& out) const {
  using namespace embedding;
  const Tensor rows = Tensor::dense(keys_.data, keys_.dtype, {keys_.shape[0] * keys_.shape[1], keys_.shape[3]});
  operation.launch(queue, {{kIds, slots}, {kTable, rows}, {kOut, out}, {kTableScale, k_scale_}});
}

}  // namespace tilewright
