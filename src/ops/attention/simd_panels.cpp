// Queries, scores and outputs are all panels, with a lane for each row. Both products then use GEMM's register tile on
// keys and values as they lie, and the softmax never crosses lanes.
#include <cmath>

#include "backends/cpu/targets.h"
#include "ops/attention/simd_block.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/attention/simd_panels.cpp"
#include <hwy/foreach_target.h>

#include "ops/attention/simd_scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::attention::simd::HWY_NAMESPACE {
namespace {

// kPanelWidth rows of a block, from `first_row`. Lanes past the block's end repeat its last row.
class Panel {
 public:
  Panel(const Block& block, int first_row, const BlockBuffers& buffers, const Partials& partials)
      : block_(block),
        buffers_(buffers),
        partials_(partials),
        first_row_(first_row),
        rows_(std::min(kPanelWidth, block.rows - first_row)),
        queries_(buffers.queries + first_row * buffers.stride),
        scores_(buffers.scores + first_row * (block.job.tile_keys + kKeyUnit)),
        outputs_(buffers.outputs + first_row * round_up(block.job.shape.v_dim, kKeyUnit)),
        facts_(buffers.row_facts + 4 * first_row) {}

  void start() const {
    for (int lane = 0; lane < kPanelWidth; ++lane) {
      const int row = first_row_ + std::min(lane, rows_ - 1);
      const KeyRange seen = block_.visible(row, row);
      facts_[lane] = std::bit_cast<float>(block_.position(row));
      facts_[kPanelWidth + lane] = std::bit_cast<float>(seen.first);
      facts_[2 * kPanelWidth + lane] = std::bit_cast<float>(seen.end);
      facts_[3 * kPanelWidth + lane] = block_.slope(row);
      widen_query(block_, row, buffers_.tile + lane * buffers_.stride);
    }
    transpose(buffers_.tile, buffers_.stride, kPanelWidth, shape().head_dim, queries_, kPanelWidth);
    std::fill_n(partials_.maxima + first_row_, kPanelWidth, kNoScore);
    std::fill_n(partials_.sums + first_row_, kPanelWidth, 0.0f);
    std::fill_n(outputs_, kPanelWidth * round_up(shape().v_dim, kTileRows), 0.0f);
  }

  // With the tile holding `keys`. What the register tile makes of the stale rows past them is never read.
  void weigh_keys(KeyRange keys) const {
    const KeyRange seen = seen_of(keys);
    if (seen.empty()) return;
    for (int key = seen.first; key < seen.end; key += kTileRows) {
      multiply_panel<2>({buffers_.tile + (key - keys.first) * buffers_.stride, buffers_.stride, 1}, queries_,
                        shape().head_dim, scores_ + (key - seen.first) * kPanelWidth, kPanelWidth, false);
    }
    for (const int lane : {0, kLanes}) update_softmax(seen, lane);
  }

  // With the tile holding the values of `keys`.
  void add_values(KeyRange keys) const {
    const KeyRange seen = seen_of(keys);
    if (seen.empty()) return;
    const float* values = buffers_.tile + (seen.first - keys.first) * buffers_.stride;
    for (int i = 0; i < shape().v_dim; i += kTileRows) {
      multiply_panel<2>({values + i, 1, buffers_.stride}, scores_, seen.end - seen.first, outputs_ + i * kPanelWidth,
                        kPanelWidth, true);
    }
  }

  void finish() const {
    transpose(outputs_, kPanelWidth, shape().v_dim, rows_, partials_.outputs + first_row_ * partials_.stride,
              partials_.stride);
  }

 private:
  const Shape& shape() const { return block_.job.shape; }
  KeyRange seen_of(KeyRange keys) const { return block_.visible(first_row_, first_row_ + rows_ - 1).within(keys); }

  // Turns one vector of rows' products into weights, and brings their earlier sums to the new maxima.
  void update_softmax(KeyRange keys, int lane) const {
    const auto fact = [&](int i) HWY_ATTR { return hn::BitCast(kInts, load(facts_ + i * kPanelWidth + lane)); };
    const RowLanes rows{fact(0), fact(1), fact(2), hn::BitCast(kFloats, fact(3))};
    float* const first = scores_ + lane;
    float* scores = first;
    const Floats previous = load(partials_.maxima + first_row_ + lane);
    Floats maxima = previous;
    for (int key = keys.first; key < keys.end; ++key, scores += kPanelWidth) {
      const Floats masked = scores_of(block_.job, load(scores), hn::Set(kInts, key), rows);
      store(masked, scores);
      maxima = hn::Max(maxima, masked);
    }
    const Floats offset = finite_or_zero(maxima), rescale = exp(hn::Sub(previous, offset));
    Floats sums = hn::Mul(load(partials_.sums + first_row_ + lane), rescale);
    for (float* score = first; score < scores; score += kPanelWidth) {
      const Floats weights = exp(hn::Sub(load(score), offset));
      store(weights, score);
      sums = hn::Add(sums, weights);
    }
    store(maxima, partials_.maxima + first_row_ + lane);
    store(sums, partials_.sums + first_row_ + lane);
    float* const outputs_end = outputs_ + shape().v_dim * kPanelWidth;
    for (float* output = outputs_ + lane; output < outputs_end; output += kPanelWidth) {
      store(hn::Mul(load(output), rescale), output);
    }
  }

  const Block& block_;
  const BlockBuffers& buffers_;
  const Partials& partials_;
  int first_row_, rows_;
  float *queries_, *scores_, *outputs_;
  float* facts_;  // a panel of the four fields of RowLanes
};

void attend_panels(const Block& block, KeyRange keys, const BlockBuffers& buffers, const Partials& partials) {
  const Job& job = block.job;
  const auto for_each_panel = [&](auto step, auto... arguments) HWY_ATTR {
    for (int row = 0; row < block.rows; row += kPanelWidth) (Panel(block, row, buffers, partials).*step)(arguments...);
  };
  for_each_panel(&Panel::start);
  for (int start = keys.first; start < keys.end; start += job.tile_keys) {
    const KeyRange tile = keys.within({start, start + job.tile_keys});
    pass_tile(
        block, keys, tile, buffers.tile, buffers.stride, [&]() HWY_ATTR { for_each_panel(&Panel::weigh_keys, tile); },
        [&]() HWY_ATTR { for_each_panel(&Panel::add_values, tile); });
  }
  for_each_panel(&Panel::finish);
}

}  // namespace
}  // namespace tilewright::attention::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::attention::simd {

HWY_EXPORT(attend_panels);

Attend attend_by_panels() { return HWY_DYNAMIC_DISPATCH(attend_panels); }

}  // namespace tilewright::attention::simd
#endif
