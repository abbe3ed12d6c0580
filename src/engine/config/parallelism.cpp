#include "engine/config/parallelism.h"

#include <algorithm>

namespace tilewright {

void Parallelism::check() const {
  if (ranks % attention_groups() != 0) {
    throw SplitError(fmt::format("with --enable-dp-attention, --dp-size ({}) must divide --tp-size ({})", data, ranks));
  }
  if (expert != 1 && expert != ranks) {
    throw SplitError(
        fmt::format("every rank owns whole experts, so --ep-size ({}) must equal --tp-size ({})", expert, ranks));
  }
  if (processes() > kMaxRanks) {
    throw SplitError(
        fmt::format("{} replicas of {} ranks are more than the limit of {} ranks", data, ranks, kMaxRanks));
  }
  if (dense > 1 && dense != ranks) {
    throw SplitError(fmt::format("--moe-dense-tp-size ({}) must be 1 or equal --tp-size ({})", dense, ranks));
  }
}

std::string Parallelism::flags() const {
  std::string text = fmt::format("--tp-size {}", ranks);
  if (expert > 1) text += fmt::format(" --ep-size {}", expert);
  if (expert_parallel) text += " --enable-ep-moe";
  if (data > 1) text += fmt::format(" --dp-size {}", data);
  if (data_attention) text += " --enable-dp-attention";
  if (dense != 0) text += fmt::format(" --moe-dense-tp-size {}", dense);
  return text;
}

Range even_part(int64_t total, int64_t parts, int64_t index) {
  const int64_t min = total / parts, larger = total % parts;
  return {index * min + std::min(index, larger), min + (index < larger ? 1 : 0)};
}

Range RankGroup::share(int64_t total, std::string_view what) const {
  if (total % ranks != 0) {
    throw SplitError(fmt::format("the model's {} {} cannot be split evenly among {} ranks", total, what, ranks));
  }
  return {total / ranks * rank, total / ranks};
}

Range RankGroup::share_or_repeat(int64_t total, std::string_view what) const {
  return ranks % total == 0 ? Range{rank / (ranks / total), 1} : share(total, what);
}

}  // namespace tilewright
