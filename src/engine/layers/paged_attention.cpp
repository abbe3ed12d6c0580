#include "engine/layers/paged_attention.h"

#include <algorithm>

#include "ops/attention/operands.h"
#include "ops/small/rope/operands.h"
#include "support/strings.h"

namespace tilewright {
namespace {

std::string shared_keys(const Blueprint& blueprint, const PagedShape& shape) {
  return fmt::format("heads={},kv_heads={},page={},dtype={}{}", shape.heads, shape.kv_heads, blueprint.limits().page,
                     name_of(blueprint.dtype()), blueprint.precision().has_fp8_cache() ? ",kv_dtype=fp8" : "");
}

std::string rope_line(const Blueprint& blueprint, const PagedShape& shape, const Rotation& rotation) {
  return fmt::format("rope:{},tokens={},head_dim={},v_dim={},rotary_dim={},pairs={}", shared_keys(blueprint, shape),
                     blueprint.limits().step_tokens, shape.head_dim, shape.latent == 0 ? shape.head_dim : shape.latent,
                     rotation.table == nullptr ? 0 : shape.head_dim, rotation.adjacent ? "adjacent" : "halves");
}

std::string attention_keys(const Blueprint& blueprint, const PagedShape& shape) {
  const EngineLimits& limits = blueprint.limits();
  return fmt::format("{},head_dim={}{},window={},chunk={},kv_lens={}x{}", shared_keys(blueprint, shape),
                     shape.latent + shape.head_dim,
                     shape.latent == 0 ? "" : fmt::format(",v_dim={},v_in_k=1", shape.latent), shape.reach.window,
                     shape.reach.chunk, limits.sequences, limits.context);
}

// `part` is k or v. The names are those that ModelOpt, llm-compressor, AutoFP8 and vLLM write.
const Tensor* cache_scale(Blueprint& blueprint, const std::string& module, char part) {
  if (!blueprint.precision().has_fp8_cache()) return nullptr;
  return &blueprint.cache_scale({fmt::format("{0}.{1}_proj.{1}_scale", module, part),
                                 fmt::format("{}.{}_scale", module, part),
                                 fmt::format("{}.attn.{}_scale", module, part), module + ".kv_scale"});
}

}  // namespace

std::string longest_chunks(const EngineLimits& limits) {
  std::vector<std::string> lengths;
  for (int64_t left = limits.step_tokens; std::ssize(lengths) < limits.sequences;) {
    const int64_t length = std::min(left, limits.context);
    lengths.push_back(std::to_string(length));
    left -= length;
  }
  return join(lengths, "/");
}

PagedAttention::PagedAttention(Blueprint& blueprint, const std::string& module, const PagedShape& shape,
                               const Rotation& rotation)
    : shape_(shape),
      rotary_(rotation.table),
      rope_(blueprint.operation(rope_line(blueprint, shape, rotation))),
      mixed_(blueprint.operation(
          fmt::format("attention:{},q_lens={}", attention_keys(blueprint, shape), longest_chunks(blueprint.limits())))),
      decode_(blueprint.operation("decode:" + attention_keys(blueprint, shape))),
      keys_(blueprint.cache(module + " keys", shape.kv_heads, shape.latent + shape.head_dim)),
      values_(shape.latent == 0 ? &blueprint.cache(module + " values", shape.kv_heads, shape.head_dim) : nullptr),
      k_scale_(cache_scale(blueprint, module, 'k')),
      v_scale_(shape.latent == 0 ? cache_scale(blueprint, module, 'v') : k_scale_) {
  if (shape.latent != 0) blueprint.skip(module + ".v_scale");
}

void PagedAttention::append(const Step& step, const Tensor& q, const Tensor& k, const Tensor& v) const {
  using namespace rope;
  const bool rotates = rotary_ != nullptr;
  rope_.launch(step.queue, {{kQ, rotates ? &q : nullptr},
                            {kK, k},
                            {kV, v},
                            {kPositions, rotates ? &step.positions : nullptr},
                            {kCosSin, rotary_},
                            {kSlots, step.slots},
                            {kKCache, keys_.slice(3, shape_.latent, shape_.head_dim)},
                            {kVCache, values_ != nullptr ? *values_ : keys_.slice(3, 0, shape_.latent)},
                            {kKScale, k_scale_},
                            {kVScale, v_scale_}});
}

void PagedAttention::attend(const Step& step, const Tensor& q, const Tensor& out) const {
  using namespace attention;
  const bool decodes = step.only_decodes();
  (decodes ? decode_ : mixed_)
      .launch(step.queue,
              {{kQ, q},
               {kK, keys_},
               {kV, values_},
               {kOut, out},
               {kQStarts, decodes ? nullptr : &step.q_starts},
               {kKvLens, step.kv_lens},
               {kBlockTable, step.block_table},
               {kKScale, k_scale_},
               {kVScale, values_ != nullptr ? v_scale_ : nullptr}},
              shape_.scale);
}

}  // namespace tilewright
