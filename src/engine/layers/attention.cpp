#include "engine/layers/attention.h"

#include <algorithm>

#include "core/strings.h"
#include "ops/attention/operands.h"
#include "ops/rope/operands.h"

namespace tilewright {
namespace {

std::string shared_keys(const Blueprint& blueprint, const HeadShape& shape) {
  return fmt::format("heads={},kv_heads={},head_dim={},page={},dtype={}", shape.heads, shape.kv_heads, shape.head_dim,
                     blueprint.limits().page, name_of(blueprint.dtype()));
}

std::string kv_lens(const EngineLimits& limits) { return fmt::format("{}x{}", limits.sequences, limits.context); }

// As a bound, this list must have the most sequences, the longest chunk and the most tokens, all at once.
std::string q_lens(const EngineLimits& limits) {
  std::vector<std::string> lengths;
  for (int64_t left = limits.step_tokens; std::ssize(lengths) < limits.sequences;) {
    const int64_t length = std::min(left, limits.context);
    lengths.push_back(std::to_string(length));
    left -= length;
  }
  return join(lengths, "/");
}

}  // namespace

PagedAttention::PagedAttention(Blueprint& blueprint, const std::string& module, const HeadShape& shape,
                               const Tensor& rotary)
    : rope_(blueprint.operation(
          fmt::format("rope:{},tokens={}", shared_keys(blueprint, shape), blueprint.limits().step_tokens))),
      mixed_(blueprint.operation(fmt::format("attention:{},q_lens={},kv_lens={}", shared_keys(blueprint, shape),
                                             q_lens(blueprint.limits()), kv_lens(blueprint.limits())))),
      decode_(blueprint.operation(
          fmt::format("decode:{},kv_lens={}", shared_keys(blueprint, shape), kv_lens(blueprint.limits())))),
      rotary_(rotary),
      keys_(blueprint.cache(module + " keys", shape.kv_heads, shape.head_dim)),
      values_(blueprint.cache(module + " values", shape.kv_heads, shape.head_dim)) {}

void PagedAttention::operator()(const Step& step, const Tensor& q, const Tensor& k, const Tensor& v,
                                const Tensor& out) const {
  rope_.launch(step.queue, {{rope::kQ, q},
                            {rope::kK, k},
                            {rope::kV, v},
                            {rope::kPositions, step.positions},
                            {rope::kCosSin, rotary_},
                            {rope::kSlots, step.slots},
                            {rope::kKCache, keys_},
                            {rope::kVCache, values_}});
  using namespace attention;
  if (step.tokens() == step.sequences()) {
    decode_.launch(
        step.queue,
        {{kQ, q}, {kK, keys_}, {kV, values_}, {kOut, out}, {kKvLens, step.kv_lens}, {kBlockTable, step.block_table}});
    return;
  }
  mixed_.launch(step.queue, {{kQ, q},
                             {kK, keys_},
                             {kV, values_},
                             {kOut, out},
                             {kQStarts, step.q_starts},
                             {kKvLens, step.kv_lens},
                             {kBlockTable, step.block_table}});
}

SelfAttention::SelfAttention(Blueprint& blueprint, const std::string& module, int64_t hidden, const HeadShape& shape,
                             const Tensor& rotary)
    : shape_(shape),
      project_in_(blueprint, hidden,
                  {{module + ".q_proj", shape.heads * shape.head_dim},
                   {module + ".k_proj", shape.kv_heads * shape.head_dim},
                   {module + ".v_proj", shape.kv_heads * shape.head_dim}}),
      attention_(blueprint, module, shape, rotary),
      project_out_(blueprint, shape.heads * shape.head_dim, {{module + ".o_proj", hidden}}),
      qkv_(blueprint.activations("qkv", (shape.heads + 2 * shape.kv_heads) * shape.head_dim)),
      attended_(blueprint.activations("attended", shape.heads * shape.head_dim)) {}

void SelfAttention::operator()(const Step& step, const Tensor& x) const {
  const auto [heads, kv_heads, head_dim] = shape_;
  const Tensor qkv = step.rows_of(qkv_);
  const Tensor by_head = qkv.split_last(head_dim);
  const Tensor attended = step.rows_of(attended_);
  project_in_(step.queue, x, qkv);
  attention_(step, by_head.slice(1, 0, heads), by_head.slice(1, heads, kv_heads),
             by_head.slice(1, heads + kv_heads, kv_heads), attended.split_last(head_dim));
  project_out_(step.queue, attended, x);
}

}  // namespace tilewright
