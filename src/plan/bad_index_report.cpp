#include "plan/bad_index_report.h"

#include <atomic>
#include <new>
#include <string>
#include <vector>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace {

const char* describe(tw::BadIndex kind) {
  using enum tw::BadIndex;
  switch (kind) {
    case q_starts: return "q_starts of a ragged batch";
    case kv_length:
      return "kv_lens or kv_starts of attention, decode or indexer, a mask's extent, or key_starts or key_ends";
    case kv_entry: return "block_table, slots or indices of attention, decode or indexer";
    case position: return "positions of rope or indexer_inputs";
    case cache_slot: return "slots of rope or indexer_inputs, or state_in or state_out of causal_conv or delta_rule";
    case token_id: return "ids of embedding";
    case scale_id: return "scale_ids of scale_add";
    case penalty_slot: return "slots of sample";
    case scored_token: return "tokens of sample";
    case expert_id: return "row_experts of grouped_gemm, or expert_ids of moe";
    case row_count: break;
  }
  return "row_counts of grouped_gemm";
}

}  // namespace

BadIndexReport::BadIndexReport(Device& device) : device_(device) {
  const auto slow_calls = device.allow_slow_calls();
  counts_ = new (device.allocate_pinned(sizeof(tw::BadIndexCounts))) tw::BadIndexCounts{};
}

BadIndexReport::~BadIndexReport() { device_.release_pinned(counts_); }

void raise_bad_indices(tw::BadIndexCounts& counts, const Device& device) {
  std::vector<std::string> operands;
  for (int kind = 0; kind < tw::kBadIndexKinds; ++kind) {
    const std::atomic_ref count(counts.of[kind]);
    if (count.load(std::memory_order_relaxed) != 0 && count.exchange(0) != 0) {
      operands.emplace_back(describe(static_cast<tw::BadIndex>(kind)));
    }
  }
  if (operands.empty()) return;
  // Not invalid_input: a caller may answer that by trying another library, and lose the report.
  fail(ErrorKind::device,
       "{}: an earlier launch met a value out of range in {}, so its results are wrong; with TILEWRIGHT_VALIDATE=1, "
       "that launch names the entry",
       device.info().name, join(operands, ", and in "));
}

}  // namespace tilewright
