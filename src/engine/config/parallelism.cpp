#include "engine/config/parallelism.h"

#include <algorithm>

namespace tilewright {

void Parallelism::check() const {
  if (tp_size % attention_groups() != 0) {
    throw ShardingError(
        fmt::format("with --enable-dp-attention, --dp-size ({}) must divide --tp-size ({})", dp_size, tp_size));
  }
  if (ep_size != 1 && ep_size != tp_size) {
    throw ShardingError(
        fmt::format("every rank owns whole experts, so --ep-size ({}) must equal --tp-size ({})", ep_size, tp_size));
  }
  if (processes() > kMaxRanks) {
    throw ShardingError(
        fmt::format("{} replicas of {} ranks are more than the limit of {} ranks", dp_size, tp_size, kMaxRanks));
  }
  if (moe_dense_tp_size > 1 && moe_dense_tp_size != tp_size) {
    throw ShardingError(
        fmt::format("--moe-dense-tp-size ({}) must be 1 or equal --tp-size ({})", moe_dense_tp_size, tp_size));
  }
}

std::string Parallelism::flags() const {
  std::string text = fmt::format("--tp-size {}", tp_size);
  if (ep_size > 1) text += fmt::format(" --ep-size {}", ep_size);
  if (expert_parallel) text += " --enable-ep-moe";
  if (dp_size > 1) text += fmt::format(" --dp-size {}", dp_size);
  if (dp_attention) text += " --enable-dp-attention";
  if (moe_dense_tp_size != 0) text += fmt::format(" --moe-dense-tp-size {}", moe_dense_tp_size);
  return text;
}

Range even_partition(int64_t total, int64_t parts, int64_t index) {
  const int64_t min = total / parts, larger = total % parts;
  return {index * min + std::min(index, larger), min + (index < larger ? 1 : 0)};
}

Range RankGroup::shard(int64_t total, std::string_view what) const {
  if (total % ranks != 0) {
    throw ShardingError(fmt::format("the model's {} {} cannot be split evenly among {} ranks", total, what, ranks));
  }
  return {total / ranks * rank, total / ranks};
}

Range RankGroup::shard_or_replicate(int64_t total, std::string_view what) const {
  return ranks % total == 0 ? Range{rank / (ranks / total), 1} : shard(total, what);
}

}  // namespace tilewright
