#include "ops/indexer/simd/scores.h"

#include <algorithm>

#define HWY_TARGET_INCLUDE "ops/indexer/simd/scores.cpp"
#include "backends/cpu/foreach_target.h"

#include "backends/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

using indexer::simd::Buffers;
using indexer::simd::ScoreTask;

static_assert(indexer::simd::kKeyUnit % kTileRows == 0 && indexer::simd::kHeadUnit % kPanelWidth == 0);

// Vector lanes run along the heads, so the keys need no transposing.
class RowScorer {
 public:
  RowScorer(const indexer::Shape& shape, const tw::indexer::Args& args, const ScoreTask& task, const Buffers& buffers)
      : shape_(shape), args_(args), task_(task), buffers_(buffers) {}

  void run() const {
    pack_queries();
    for (int first = task_.first_key; first < task_.end_key; first += task_.tile_keys) {
      const int count = std::min(task_.tile_keys, task_.end_key - first);
      load_keys(first, count);
      multiply(count);
      for (int i = 0; i < count; ++i) score(first + i) *= sum_over_heads(buffers_.dots + i * buffers_.heads);
    }
  }

 private:
  float& score(int key) const { return task_.scores[key - task_.first_key]; }

  int64_t page_at(int entry) const {
    if (!shape_.has_table) return entry;
    return shape_.index_dtype == DType::int64 ? args_.block_table.at<int64_t>(task_.sequence)[entry]
                                              : args_.block_table.at<int32_t>(task_.sequence)[entry];
  }

  const std::byte* row_of(const tw::View& view, int64_t outer, int64_t inner) const {
    return static_cast<const std::byte*>(view.data) +
           (outer * view.strides[0] + inner * view.strides[1]) * size_of(shape_.dtype);
  }

  void pack_queries() const {
    const int dim = shape_.head_dim;
    float* query = buffers_.keys;
    for (int head = 0; head < round_up(shape_.heads, kPanelWidth); ++head) {
      const bool exists = head < shape_.heads;
      if (exists) upcast(shape_.dtype, row_of(args_.q, task_.row, head), dim, query);
      float* column = buffers_.queries + head / kPanelWidth * kPanelWidth * dim + head % kPanelWidth;
      for (int i = 0; i < dim; ++i) column[i * kPanelWidth] = exists ? query[i] : 0;
      buffers_.weights[head] = exists ? args_.weights.at<float>(task_.row)[head] : 0;
    }
  }

  // Leaves each key's scale in the place of its score.
  void load_keys(int first, int count) const {
    const int dim = shape_.head_dim;
    for (int i = 0; i < count; ++i) {
      const int64_t page = page_at(args_.page.quotient(first + i)), slot = args_.page.remainder(first + i);
      upcast(shape_.dtype, row_of(args_.k, page, slot), dim, buffers_.keys + i * dim);
      score(first + i) = is_fp8(shape_.dtype) ? *args_.k_scales.at<float>(page, slot) : 1;
    }
    std::fill(buffers_.keys + count * dim, buffers_.keys + round_up(count, kTileRows) * dim, 0.0F);
  }

  void multiply(int count) const {
    const int dim = shape_.head_dim;
    for (int head = 0; head < shape_.heads; head += kPanelWidth) {
      for (int key = 0; key < count; key += kTileRows) {
        multiply_panel<2>({buffers_.keys + key * dim, dim, 1}, buffers_.queries + head * dim, dim,
                          buffers_.dots + key * buffers_.heads + head, buffers_.heads, false);
      }
    }
  }

  float sum_over_heads(const float* dots) const {
    Floats sum = splat(0);
    for (int head = 0; head < shape_.heads; head += kLanes) {
      const Floats dot = load(dots + head);
      // Unlike a maximum, this keeps a NaN.
      sum = hn::MulAdd(hn::IfThenZeroElse(hn::Lt(dot, splat(0)), dot), load(buffers_.weights + head), sum);
    }
    return sum_of(sum);
  }

  const indexer::Shape& shape_;
  const tw::indexer::Args& args_;
  const ScoreTask& task_;
  const Buffers& buffers_;
};

void score_keys(const indexer::Shape& shape, const tw::indexer::Args& args, const ScoreTask& task,
                const Buffers& buffers) {
  RowScorer(shape, args, task, buffers).run();
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(score_keys);

void indexer_scores(const indexer::Shape& shape, const tw::indexer::Args& args, const indexer::simd::ScoreTask& task,
                    const indexer::simd::Buffers& buffers) {
  HWY_DYNAMIC_DISPATCH(score_keys)(shape, args, task, buffers);
}

}  // namespace tilewright::cpu
#endif
