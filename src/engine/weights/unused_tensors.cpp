#include "engine/weights/unused_tensors.h"

#include <algorithm>
#include <array>
#include <set>

#include "support/strings.h"

namespace tilewright {
namespace {

// RoPE's tables follow from config.json, Q and P stay in 16 bits, and a value head is only for training.
constexpr std::array kHarmlessEnds = {
    "rotary_emb.inv_freq", "rotary_emb.cos_cached", "rotary_emb.sin_cached", ".q_scale",
    ".prob_scale",         "v_head.summary.weight", "v_head.summary.bias"};
constexpr std::array kCacheScaleEnds = {".k_scale", ".v_scale", ".kv_scale"};

bool is_harmless(std::string_view tensor, const ModelBuilder& builder) {
  const auto is_end = [&](const char* end) { return tensor.ends_with(end); };
  return std::ranges::any_of(kHarmlessEnds, is_end) ||
         (!builder.precision().has_fp8_cache() && std::ranges::any_of(kCacheScaleEnds, is_end)) ||
         std::ranges::any_of(builder.skipped_prefixes(),
                             [&](const auto& prefix) { return tensor.starts_with(prefix); });
}

// Another rank's expert has the tensors of the first.
std::string as_of_first_expert(std::string tensor) {
  constexpr std::string_view kExperts = ".experts.";
  const size_t found = tensor.find(kExperts);
  if (found == std::string::npos) return tensor;
  const size_t number = found + kExperts.size();
  return tensor.replace(number, tensor.find_first_not_of("0123456789", number) - number, "0");
}

std::set<std::string> used_tensors(const ModelBuilder& builder) {
  std::set<std::string> used;
  for (const ModelBuilder::Memory& memory : builder.memory()) {
    used.insert(memory.stored_names.begin(), memory.stored_names.end());
    for (const WeightSource& source : memory.sources) {
      used.insert(source.name);
      if (source.stored_block() != 0) used.insert(source.scales_name());
    }
  }
  return used;
}

}  // namespace

void refuse_unused_tensors(const Checkpoint& checkpoint, const ModelBuilder& builder) {
  const std::set<std::string> used = used_tensors(builder);
  std::vector<const StoredTensor*> unused;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (used.contains(name) || is_harmless(name, builder)) continue;
    if (!builder.parallelism().uses_expert_parallelism() || !used.contains(as_of_first_expert(name)))
      unused.push_back(&tensor);
  }
  if (unused.empty()) return;
  fail(ErrorKind::unsupported,
       "{} has the tensor {}{}, for which config.json has no use, so the model may not be the one that was trained; "
       "correct config.json, as --hf-overrides can, or remove what isn't needed",
       unused.front()->file, in_quotes(unused.front()->name),
       unused.size() == 1 ? "" : fmt::format(" (and {} more)", unused.size() - 1));
}

}  // namespace tilewright
