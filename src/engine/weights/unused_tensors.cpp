#include "engine/weights/unused_tensors.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <set>

#include "engine/weights/stored_module.h"
#include "support/strings.h"

namespace tilewright {
namespace {

// RoPE's tables follow from config.json, Q and P stay in 16 bits, and a value head is only for training.
constexpr std::array kHarmlessEnds = {
    "rotary_emb.inv_freq",  "rotary_emb.cos_cached", "rotary_emb.sin_cached", ".q_scale",           ".prob_scale",
    ".q_proj.output_scale", ".prob_output_scale",    "v_head.summary.weight", "v_head.summary.bias"};
constexpr std::array kCacheScaleEnds = {".k_scale", ".v_scale", ".kv_scale", ".k_proj.output_scale",
                                        ".v_proj.output_scale"};
// compressed-tensors may keep the zero points of a symmetric scheme, and AutoGPTQ gave every module a bias.
constexpr std::array kHarmlessIfZeroEnds = {"_zero_point", ".bias"};

bool is_all_zero(const StoredTensor& tensor) {
  const bool is_zero = tensor.bytes.find_first_not_of('\0') == std::string_view::npos;
  drop_from_memory(tensor.bytes);
  return is_zero;
}

bool is_harmless(const StoredTensor& tensor, const ModelBuilder& builder) {
  const auto is_end = [&](const char* end) { return tensor.name.ends_with(end); };
  return std::ranges::any_of(kHarmlessEnds, is_end) ||
         (!builder.precision().has_fp8_cache() && std::ranges::any_of(kCacheScaleEnds, is_end)) ||
         std::ranges::any_of(builder.skipped_prefixes(),
                             [&](const auto& prefix) { return tensor.name.starts_with(prefix); }) ||
         (std::ranges::any_of(kHarmlessIfZeroEnds, is_end) && is_all_zero(tensor));
}

std::set<std::string> used_tensors(const Checkpoint& checkpoint, const ModelBuilder& builder) {
  std::set<std::string> used;
  const auto add = [&](const WeightSource& source) {
    std::ranges::move(tensors_of(checkpoint, source), std::inserter(used, used.end()));
  };
  std::ranges::for_each(builder.sources_elsewhere(), add);
  for (const ModelBuilder::Memory& memory : builder.memory()) {
    used.insert(memory.stored_names.begin(), memory.stored_names.end());
    std::ranges::for_each(memory.sources, add);
  }
  return used;
}

}  // namespace

void refuse_unused_tensors(const Checkpoint& checkpoint, const ModelBuilder& builder) {
  const std::set<std::string> used = used_tensors(checkpoint, builder);
  std::vector<const StoredTensor*> unused;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (!used.contains(name) && !is_harmless(tensor, builder)) unused.push_back(&tensor);
  }
  if (unused.empty()) return;
  fail(ErrorKind::unsupported,
       "{} has the tensor {}{}, for which config.json has no use, so the model may not be the one that was trained; "
       "correct config.json, as --hf-overrides can, or remove what isn't needed",
       unused.front()->file, in_quotes(unused.front()->name),
       unused.size() == 1 ? "" : fmt::format(" (and {} more)", unused.size() - 1));
}

}  // namespace tilewright
