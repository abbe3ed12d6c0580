// Queries, scores and outputs are all panels, with a lane for each row. QK and PV then use GEMM's register tile on
// keys and values as they lie, and the softmax never crosses lanes.
#include <cmath>

#include "ops/attention/simd/block.h"

#define HWY_TARGET_INCLUDE "ops/attention/simd/panels.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/attention/simd/scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::attention::simd::HWY_NAMESPACE {
namespace {

// Pads with zeros to a whole vector.
template <DType kType>
HWY_INLINE void upcast_head(const std::byte* from, int length, float* to) {
  int i = 0;
  for (; i + kLanes <= length; i += kLanes) store(load<kType>(from + i * size_of(kType)), to + i);
  if (i < length) store(load_first<kType>(from + i * size_of(kType), length - i), to + i);
}

void upcast_query(const Block& block, int row, float* to) {
  const Tensor& q = block.job.call[kQ];
  const std::byte* from = q.address(block.token(row), block.head(row));
  with_type(q.dtype, [&](auto type) HWY_ATTR { upcast_head<type()>(from, block.job.shape.head_dim, to); });
}

// Some keys of k or of v.
struct CachePart {
  const Tensor& cache;
  KeyRange keys;
};

// Upcasts `part` into consecutive rows of `to`. One head's keys lie scattered, which the hardware cannot predict, so
// for each of them this fetches one of `next`.
void upcast_part(const Block& block, CachePart part, CachePart next, float* to, int64_t stride) {
  const int length = static_cast<int>(part.cache.shape[3]);
  const int64_t next_bytes = next.cache.shape[3] * size_of(next.cache.dtype);
  for (int done = 0; part.keys.first + done < part.keys.end; done += kKeyUnit) {
    const auto batch_of = [&](KeyRange keys) { return keys.within({keys.first + done, keys.first + done + kKeyUnit}); };
    const KeyRange batch = batch_of(part.keys);
    const std::byte* addresses[kKeyUnit];
    const std::byte* upcoming[kKeyUnit] = {};
    locate_keys(block, part.cache, batch, addresses);
    locate_keys(block, next.cache, batch_of(next.keys), upcoming);
    with_type(part.cache.dtype, [&](auto type) HWY_ATTR {
      for (int i = 0; i < batch.end - batch.first; ++i) {
        for (int64_t at = 0; upcoming[i] != nullptr && at < next_bytes; at += cpu::Scratch::kLineBytes) {
          __builtin_prefetch(upcoming[i] + at, 0, 2);
        }
        if (addresses[i] != nullptr) {
          upcast_head<type()>(addresses[i], length, to + (done + i) * stride);
        } else {
          std::fill_n(to + (done + i) * stride, round_up(length, kLanes), 0.0f);
        }
      }
    });
  }
}

// For one tile of the keys `all`: upcasts its keys into `to`, calls score(), replaces them with its values and calls
// accumulate().
template <class Score, class Accumulate>
HWY_INLINE void pass_tile(const Block& block, KeyRange all, KeyRange tile, float* to, int64_t stride,
                          const Score& score, const Accumulate& accumulate) {
  const Job& job = block.job;
  const CachePart keys{job.k, tile}, next{job.k, all.within({tile.end, tile.end + job.tile_keys})};
  const CachePart values{job.v, tile};
  upcast_part(block, keys, job.shape.v_in_k ? next : values, to, stride);
  score();
  if (!job.shape.v_in_k) upcast_part(block, values, next, to, stride);
  accumulate();
}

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
        variants_(buffers.variants + kVariantWords * first_row) {}

  void start() const {
    for (int lane = 0; lane < kPanelWidth; ++lane) {
      const int row = first_row_ + std::min(lane, rows_ - 1);
      const auto words = std::bit_cast<VariantWords>(variant_of(block_, row));
      for (int i = 0; i < kVariantWords; ++i) variants_[i * kPanelWidth + lane] = words[i];
      upcast_query(block_, row, buffers_.tile + lane * buffers_.stride);
    }
    transpose(buffers_.tile, buffers_.stride, kPanelWidth, shape().head_dim, queries_, kPanelWidth);
    std::fill_n(partials_.maxima + first_row_, kPanelWidth, kNoScore);
    std::fill_n(partials_.sums + first_row_, kPanelWidth, 0.0f);
    std::fill_n(outputs_, kPanelWidth * round_up(shape().v_dim, kTileRows), 0.0f);
  }

  // With the tile holding `keys`. What the register tile makes of the stale rows past them is never read.
  void qk_softmax(KeyRange keys) const {
    const KeyRange seen = seen_of(keys);
    if (seen.empty()) return;
    for (int key = seen.first; key < seen.end; key += kTileRows) {
      multiply_panel<2>({buffers_.tile + (key - keys.first) * buffers_.stride, buffers_.stride, 1}, queries_,
                        shape().head_dim, scores_ + (key - seen.first) * kPanelWidth, kPanelWidth, false);
    }
    for (const int lane : {0, kLanes}) update_softmax(seen, lane);
  }

  // With the tile holding the values of `keys`.
  void accumulate_pv(KeyRange keys) const {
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
  int last_row() const { return first_row_ + rows_ - 1; }
  KeyRange seen_of(KeyRange keys) const { return block_.visible(first_row_, last_row()).within(keys); }

  // Turns one vector of rows' S into P, and rescales their O to the new maxima.
  HWY_FLATTEN void update_softmax(KeyRange keys, int lane) const {
    const VectorVariant variant =
        variant_from([&](int i) HWY_ATTR { return load(variants_ + i * kPanelWidth + lane); });
    float* const first = scores_ + lane;
    float* scores = first;
    const Floats previous = load(partials_.maxima + first_row_ + lane);
    Floats maxima = previous;
    const VectorMath math(block_.job);
    const KeyRange unmasked = block_.visible(first_row_, first_row_).within(block_.visible(last_row(), last_row()));
    for (int key = keys.first; key < keys.end; ++key, scores += kPanelWidth) {
      const Lanes<Ints> number{hn::Set(kInts, key)};
      Lanes<Floats> score = variant.score(math, {load(scores)}, number);
      if (key < unmasked.first || key >= unmasked.end) score = variant.masked(math, score, number);
      store(score.raw, scores);
      maxima = hn::Max(maxima, score.raw);
    }
    if (!new_keys(block_, keys).empty()) {
      float largest[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        largest[i] =
            apply_token_mask(block_, std::min(first_row_ + lane + i, last_row()), keys, first + i, kPanelWidth);
      }
      maxima = hn::Max(previous, hn::LoadU(kFloats, largest));
    }
    const Floats offset = finite_or_zero(maxima), rescale = exp_below_overflow(hn::Sub(previous, offset));
    Floats sums = hn::Mul(load(partials_.sums + first_row_ + lane), rescale);
    for (float* score = first; score < scores; score += kPanelWidth) {
      const Floats p = exp_below_overflow(hn::Sub(load(score), offset));
      store(p, score);
      sums = hn::Add(sums, p);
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
  float* variants_;  // a panel of the words of RowVariant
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
        block, keys, tile, buffers.tile, buffers.stride, [&]() HWY_ATTR { for_each_panel(&Panel::qk_softmax, tile); },
        [&]() HWY_ATTR { for_each_panel(&Panel::accumulate_pv, tile); });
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
