#include "engine/run/step_outline.h"

#include <algorithm>

namespace tilewright {
namespace {

std::vector<std::vector<int64_t>> rounds_of_scoring(std::span<const Batch* const> batches, int64_t logit_rows) {
  std::vector<std::vector<int64_t>> rounds;
  for (size_t group = 0; group < batches.size(); ++group) {
    size_t round = 0;
    for (const BatchItem& item : *batches[group]) {
      for (int64_t left = std::ssize(item.scored); left > 0; left -= logit_rows) {
        if (round == rounds.size()) rounds.emplace_back(batches.size());
        rounds[round++][group] = std::min(left, logit_rows);
      }
    }
  }
  return rounds;
}

}  // namespace

StepOutline StepOutline::of(std::span<const Batch* const> batches, const EngineLimits& limits, bool pads) {
  StepOutline outline{.scored_rows = rounds_of_scoring(batches, limits.logit_rows)};
  StepShape largest;
  for (const Batch* batch : batches) {
    const StepShape& shape = outline.shapes.emplace_back(StepShape::of(*batch, limits));
    pads &= batch->empty() || shape.only_decodes();
    largest.sequences = std::max(largest.sequences, shape.sequences);
    largest.table_width = std::max(largest.table_width, shape.table_width);
  }
  if (pads) std::ranges::fill(outline.shapes, padded_decode_shape(largest.sequences, largest.table_width, limits));
  return outline;
}

bool StepOutline::is_uniform() const { return std::ranges::count(shapes, shapes.front()) == std::ssize(shapes); }

}  // namespace tilewright
