#include "backends/cpu/targets.h"
#include "ops/attention/simd_block.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/attention/simd_rows.cpp"
#include <hwy/foreach_target.h>

#include "ops/attention/simd_scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::attention::simd::HWY_NAMESPACE {
namespace {

// One row, and the part of a tile that it sees. Key `tile_start + i` is at place i of the tile and of the scores.
struct RowInTile {
  int row;
  int tile_start;
  KeyRange places;
};

// It runs over whole groups of four keys; what it makes of stale places is masked later.
void multiply_keys(const float* query, int head_dim, const float* tile, int64_t stride, KeyRange places,
                   float* scores) {
  for (int place = places.first / 4 * 4; place < places.end; place += 4) {
    const float* keys = tile + place * stride;
    Floats sums[4] = {splat(0), splat(0), splat(0), splat(0)};
    for (int i = 0; i < head_dim; i += kLanes) {
#pragma GCC unroll 4
      for (int key = 0; key < 4; ++key)
        sums[key] = hn::MulAdd(load(query + i), load(keys + key * stride + i), sums[key]);
    }
    store_four_sums(sums[0], sums[1], sums[2], sums[3], scores + place);
  }
}

// Turns products into weights, and updates the row's maximum and sum. Returns the factor for its earlier output.
float update_softmax(const Block& block, const RowInTile& part, float* scores, const Partials& partials) {
  const int first = part.places.first / kLanes * kLanes;
  const RowLanes lanes{hn::Set(kInts, block.position(part.row) - part.tile_start), hn::Set(kInts, part.places.first),
                       hn::Set(kInts, part.places.end), splat(block.slope(part.row))};
  const Floats previous = splat(partials.maxima[part.row]);
  Floats maxima = previous;
  for (int place = first; place < part.places.end; place += kLanes) {
    const Floats masked = scores_of(block.job, load(scores + place), hn::Iota(kInts, place), lanes);
    store(masked, scores + place);
    maxima = hn::Max(maxima, masked);
  }
  partials.maxima[part.row] = max_of(maxima);
  const Floats offset = finite_or_zero(splat(partials.maxima[part.row]));
  Floats sums = splat(0);
  for (int place = first; place < part.places.end; place += kLanes) {
    const Floats weights = exp(hn::Sub(load(scores + place), offset));
    store(weights, scores + place);
    sums = hn::Add(sums, weights);
  }
  const float rescale = hn::GetLane(exp(hn::Sub(previous, offset)));
  partials.sums[part.row] = partials.sums[part.row] * rescale + sum_of(sums);
  return rescale;
}

// Adds the weighted values to `output`, kVectors vectors at a time and then in smaller steps.
template <int kVectors>
HWY_INLINE void add_values(const float* weights, const float* values, int64_t stride, KeyRange places, float rescale,
                           int vectors, float* output) {
  for (; vectors >= kVectors; vectors -= kVectors, values += kVectors * kLanes, output += kVectors * kLanes) {
    Floats sums[kVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) sums[i] = hn::Mul(load(output + i * kLanes), splat(rescale));
    for (int place = places.first; place < places.end; ++place) {
#pragma GCC unroll 8
      for (int i = 0; i < kVectors; ++i) {
        sums[i] = hn::MulAdd(splat(weights[place]), load(values + place * stride + i * kLanes), sums[i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) store(sums[i], output + i * kLanes);
  }
  if constexpr (kVectors > 1) add_values<kVectors / 2>(weights, values, stride, places, rescale, vectors, output);
}

void attend_to_tile(const Block& block, int tile_start, KeyRange all, const BlockBuffers& buffers,
                    const Partials& partials) {
  const Job& job = block.job;
  const KeyRange keys = all.within({tile_start, tile_start + job.tile_keys});
  const auto for_each_row = [&](const auto& action) HWY_ATTR {
    for (int row = 0; row < block.rows; ++row) {
      const KeyRange seen = block.visible(row, row).within(keys);
      if (seen.empty()) continue;
      action(RowInTile{row, tile_start, {seen.first - tile_start, seen.end - tile_start}},
             buffers.scores + row * job.tile_keys);
    }
  };
  float* rescales = buffers.row_facts;
  const auto weigh = [&](const RowInTile& part, float* scores) HWY_ATTR {
    multiply_keys(buffers.queries + part.row * buffers.stride, job.shape.head_dim, buffers.tile, buffers.stride,
                  part.places, scores);
    rescales[part.row] = update_softmax(block, part, scores, partials);
  };
  const auto accumulate = [&](const RowInTile& part, const float* weights) HWY_ATTR {
    add_values<8>(weights, buffers.tile, buffers.stride, part.places, rescales[part.row],
                  ceil_div(job.shape.v_dim, kLanes), partials.outputs + part.row * partials.stride);
  };
  pass_tile(
      block, all, keys, buffers.tile + (keys.first - tile_start) * buffers.stride, buffers.stride,
      [&]() HWY_ATTR { for_each_row(weigh); }, [&]() HWY_ATTR { for_each_row(accumulate); });
}

void attend_rows(const Block& block, KeyRange keys, const BlockBuffers& buffers, const Partials& partials) {
  std::fill_n(partials.maxima, block.rows, kNoScore);
  std::fill_n(partials.sums, block.rows, 0.0f);
  std::fill_n(partials.outputs, block.rows * partials.stride, 0.0f);
  for (int row = 0; row < block.rows; ++row) widen_query(block, row, buffers.queries + row * buffers.stride);
  const int tile_keys = block.job.tile_keys;
  for (int start = keys.first / tile_keys * tile_keys; start < keys.end; start += tile_keys) {
    attend_to_tile(block, start, keys, buffers, partials);
  }
}

}  // namespace
}  // namespace tilewright::attention::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::attention::simd {

HWY_EXPORT(attend_rows);

Attend attend_by_rows() { return HWY_DYNAMIC_DISPATCH(attend_rows); }

}  // namespace tilewright::attention::simd
#endif
