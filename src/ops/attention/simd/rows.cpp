// Keys and values are upcast in registers, straight from the cache, for a few rows at a time. A key that a row
// cannot see adds an exact zero, so a row's bits don't depend on its neighbours.
#include "ops/attention/simd/block.h"

#define HWY_TARGET_INCLUDE "ops/attention/simd/rows.cpp"
#include "backends/cpu/foreach_target.h"

#include "backends/cpu/dot-inl.h"
#include "ops/attention/simd/scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::attention::simd::HWY_NAMESPACE {
namespace {

// Into L2, which keeps more lines in flight than L1 does.
HWY_INLINE void prefetch(const std::byte* address) { __builtin_prefetch(address, 0, 2); }

// Where one tile's keys, or its values, lie. Key `start + i` is at place i, here and in the scores,
// unless the tile is interleaved.
struct Tile {
  // Places around `keys` that share a register tile with them, and keys outside the cache, read `zeros`.
  void locate(const Block& block, const Tensor& cache, int first_key, KeyRange keys, const std::byte* zeros) {
    start = first_key;
    places = keys.empty() ? KeyRange{0, 0} : KeyRange{keys.first - start, keys.end - start};
    head_bytes = cache.shape[3] * size_of(cache.dtype);
    std::fill_n(addresses + places.first / kDotColumns * kDotColumns, kDotColumns, zeros);
    std::fill(addresses + places.end, addresses + round_up(places.end, kDotColumns), zeros);
    locate_keys(block, cache, keys, addresses + places.first, zeros);
  }

  // What the rows from `first` to `last` see of it.
  KeyRange seen(const RowVariant& first, const RowVariant& last) const {
    return KeyRange{first.first_key - start, last.end_key - start}.within(places);
  }

  // Gives adjacent places distant keys, since memory serves several streams faster than one. It also starts the walks
  // of their page tables. The tile must be full, and nothing may depend on its keys' positions.
  void interleave() {
    std::array<const std::byte*, kMaxTileKeys> in_order;
    std::copy_n(addresses, places.end, in_order.begin());
    for (int place = 0; place < places.end; ++place) {
      addresses[place] = in_order[place % kDotColumns * (places.end / kDotColumns) + place / kDotColumns];
      prefetch(addresses[place]);
    }
  }

  // Pages lie scattered, which the hardware cannot predict. So each load prefetches its own bytes of the key that is
  // `lead` places on, and past the end those are the keys of the tile that is read next.
  void lead_into(const Tile& next, int lead) {
    const std::byte** tail = addresses + round_up(places.end, kDotColumns);
    const int count = std::min(lead, next.places.end - next.places.first);
    std::fill_n(std::copy_n(next.addresses + next.places.first, count, tail), lead - count, tail[-1]);
  }

  int start;
  KeyRange places;
  int64_t head_bytes;  // of a key in one KV head; a block's heads are adjacent
  const std::byte* addresses[2 * kMaxTileKeys];
};

// How many keys are gone through for all rows at a time, and prefetched ahead. Those of all of a block's heads lie
// together, so memory is then read nearly in order, and the further rows find it in L1.
int run_keys(const Block& block) {
  constexpr int kRunBytes = 16 << 10, kMinKeys = 8;
  const Shape& shape = block.job.shape;
  const int key_bytes = block.kv_heads * shape.head_dim * size_of(shape.kv_dtype);
  return std::clamp(kRunBytes / key_bytes / kMinKeys * kMinKeys, kMinKeys, block.job.tile_keys);
}

// Turns a row's S into P at all of `places`, and updates its running maximum and sum. Returns the rescale of its O.
HWY_FLATTEN float update_softmax(const Block& block, int row, RowVariant own, const Tile& tile, KeyRange places,
                                 float* scores, const Partials& partials) {
  const int first = places.first / kLanes * kLanes;
  // The keys around the tile's own belong to other splits.
  own.first_key = std::max(own.first_key, tile.start + tile.places.first);
  own.end_key = std::min(own.end_key, tile.start + tile.places.end);
  const VectorVariant variant =
      variant_from([&](int i) HWY_ATTR { return splat(std::bit_cast<VariantWords>(own)[i]); });
  const VectorMath math(block.job);
  const Floats previous = splat(partials.maxima[row]);
  Floats maxima = previous;
  Lanes<Ints> keys{hn::Add(hn::Iota(kInts, 0), hn::Set(kInts, tile.start + first))};
  for (int place = first; place < places.end; place += kLanes) {
    const Floats masked = variant.masked(math, variant.score(math, {load(scores + place)}, keys), keys).raw;
    store(masked, scores + place);
    maxima = hn::Max(maxima, masked);
    keys.raw = hn::Add(keys.raw, hn::Set(kInts, kLanes));
  }
  if (const KeyRange own_keys{tile.start + places.first, tile.start + places.end}; !new_keys(block, own_keys).empty()) {
    maxima = hn::Max(previous, splat(apply_token_mask(block, row, own_keys, scores + places.first, 1)));
  }
  partials.maxima[row] = max_of(maxima);
  const Floats offset = finite_or_zero(splat(partials.maxima[row]));
  Floats sums = splat(0);
  for (int place = first; place < places.end; place += kLanes) {
    const Floats p = exp_below_overflow(hn::Sub(load(scores + place), offset));
    store(p, scores + place);
    sums = hn::Add(sums, p);
  }
  const float rescale = hn::GetLane(exp_below_overflow(hn::Sub(previous, offset)));
  partials.sums[row] = partials.sums[row] * rescale + sum_of(sums);
  return rescale;
}

// These fill the registers with accumulators, and leave room for the operands and the upcast.
constexpr int kMaxGroupRows = HWY_TARGET == HWY_AVX3 ? 4 : 3;
constexpr int value_steps(int rows) { return std::min((HWY_TARGET == HWY_AVX3 ? 8 : 4) / rows, 4); }

RowVariant stored_variant(const float* variants, int row) {
  VariantWords words;
  std::copy_n(variants + row * kVariantWords, kVariantWords, words.begin());
  return std::bit_cast<RowVariant>(words);
}

// kRows rows of each of a block's KV heads, from `first_row`. Their queries and outputs are in the order of
// load_step<kType>, except that with bf16_pairs the queries are as they were stored.
template <DType kType, int kRows>
class RowGroup {
 public:
  RowGroup(const Block& block, int first_row, const BlockBuffers& buffers)
      : block_(block), buffers_(buffers), first_row_(first_row) {}

  // `run` is a range of places, with as many after it that are prefetched.
  HWY_INLINE void multiply_qk(const Tile& keys, KeyRange run) const {
    if constexpr (kType == DType::bf16 && HWY_TARGET == HWY_AVX3) {
      if (block_.job.bf16_pairs) return write_scores<true>(keys, run);
    }
    write_scores<false>(keys, run);
  }

  HWY_NOINLINE void softmax(const Tile& keys, const Partials& partials) const {
    const KeyRange places = seen_of(keys);
    if (places.empty()) return;
    for (int kv_head = 0; kv_head < block_.kv_heads; ++kv_head) {
      for (int row = row_of(kv_head); row < row_of(kv_head) + kRows; ++row) {
        const float rescale = update_softmax(block_, row, stored_variant(buffers_.variants, row), keys, places,
                                             buffers_.scores + row * block_.job.tile_keys, partials);
        float* output = buffers_.outputs + row * buffers_.stride;
        if (rescale != 1)
          convert<DType::fp32, DType::fp32>(output, round_up(block_.job.shape.v_dim, kStep), output, rescale);
      }
    }
  }

  HWY_NOINLINE void accumulate_pv(const Tile& values, KeyRange run) const {
    const KeyRange places = seen_of(values).within(run);
    if (places.empty()) return;
    const int v_dim = block_.job.shape.v_dim;
    for (int kv_head = 0; kv_head < block_.kv_heads; ++kv_head) {
      const HeadRun head{values, places, run.end - run.first, kv_head};
      const int done = add_whole_steps<value_steps(kRows)>(head, 0);
      if (HWY_LIKELY(done == v_dim)) continue;
      PaddedStep<kType> last;
      add_steps<1>(head, done, [&](const std::byte* from) { return last.fill(from, v_dim - done); });
    }
  }

 private:
  struct HeadRun {
    const Tile& values;
    KeyRange places;
    int lead, kv_head;
  };

  int row_of(int kv_head) const { return kv_head * block_.head_rows + first_row_; }

  KeyRange seen_of(const Tile& tile) const {
    return tile.seen(stored_variant(buffers_.variants, first_row_),
                     stored_variant(buffers_.variants, first_row_ + kRows - 1));
  }

  template <bool kPairs>
  HWY_NOINLINE void write_scores(const Tile& keys, KeyRange run) const {
    const KeyRange places = seen_of(keys).within(run);
    if (places.empty()) return;
    const int head_dim = block_.job.shape.head_dim, kv_heads = block_.kv_heads;
    const int64_t stride = buffers_.stride, scores_stride = block_.job.tile_keys, head_rows = block_.head_rows;
    const int64_t head_bytes = keys.head_bytes;
    const float* const first_queries = buffers_.queries + first_row_ * stride;
    float* const first_scores = buffers_.scores + first_row_ * scores_stride;
    for (int place = places.first / kDotColumns * kDotColumns; place < places.end; place += kDotColumns) {
      const std::byte* const* own = keys.addresses + place;
      const std::byte* const* later = own + (run.end - run.first);
      for (int kv_head = 0; kv_head < kv_heads; ++kv_head) {
        const int64_t head = kv_head * head_bytes;
        Floats acc[kRows * kDotColumns];
        multiply_dots<kType, kRows, kPairs>(first_queries + kv_head * head_rows * stride, stride,
                                            {own[0] + head, own[1] + head, own[2] + head, own[3] + head}, head_dim, acc,
                                            [&](int64_t offset) __attribute__((always_inline)) {
#pragma GCC unroll 4
                                              for (int column = 0; column < kDotColumns; ++column)
                                                prefetch(later[column] + head + offset);
                                            });
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          const Floats* sums = acc + row * kDotColumns;
          store_four_sums(sums[0], sums[1], sums[2], sums[3],
                          first_scores + (kv_head * head_rows + row) * scores_stride + place);
        }
      }
    }
  }

  // Returns the element that it stopped at.
  template <int kSteps>
  HWY_INLINE int add_whole_steps(const HeadRun& head, int done) const {
    for (; done + kSteps * kStep <= block_.job.shape.v_dim; done += kSteps * kStep) {
      add_steps<kSteps>(head, done, [](const std::byte* from) { return from; });
    }
    if constexpr (kSteps > 1) done = add_whole_steps<kSteps / 2>(head, done);
    return done;
  }

  // Adds kSteps steps of PV, from element `first`, to O.
  template <int kSteps, class Readable>
  HWY_INLINE void add_steps(const HeadRun& head, int first, const Readable& readable) const {
    constexpr int kVectors = 2 * kSteps, kStepBytes = kStep * size_of(kType);
    const int64_t stride = buffers_.stride, scores_stride = block_.job.tile_keys;
    float* const outputs = buffers_.outputs + row_of(head.kv_head) * stride + first;
    const float* const scores = buffers_.scores + row_of(head.kv_head) * scores_stride;
    const auto output = [&](int i) HWY_ATTR { return outputs + i / kVectors * stride + i % kVectors * kLanes; };
    const int64_t offset = head.kv_head * head.values.head_bytes + first * size_of(kType);
    Floats acc[kRows * kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) acc[i] = load(output(i));
    for (int64_t place = head.places.first; place < head.places.end; ++place) {
      const std::byte* from = readable(head.values.addresses[place] + offset);
      const std::byte* later = head.values.addresses[place + head.lead] + offset;
#pragma GCC unroll 4
      for (int step = 0; step < kSteps; ++step) {
        if (step * kStepBytes % cpu::Scratch::kLineBytes == 0) prefetch(later + step * kStepBytes);
        const Step stored = load_step<kType>(from + step * kStepBytes);
#pragma GCC unroll 8
        for (int i = 0; i < 2 * kRows; ++i) {
          const int half = i / kRows, row = i % kRows;
          Floats& sum = acc[row * kVectors + 2 * step + half];
          sum = hn::MulAdd(splat(scores[row * scores_stride + place]), stored.halves[half], sum);
        }
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) store(acc[i], output(i));
  }

  const Block& block_;
  const BlockBuffers& buffers_;
  int first_row_;
};

template <DType kType>
void start_rows(const Block& block, const BlockBuffers& buffers, const Partials& partials) {
  const Tensor& q = block.job.call[kQ];
  const int head_dim = block.job.shape.head_dim;
  std::fill_n(partials.maxima, block.rows, kNoScore);
  std::fill_n(partials.sums, block.rows, 0.0f);
  std::fill_n(buffers.outputs, block.rows * buffers.stride, 0.0f);
  for (int row = 0; row < block.rows; ++row) {
    std::ranges::copy(std::bit_cast<VariantWords>(variant_of(block, row)), buffers.variants + row * kVariantWords);
    float* query = buffers.queries + row * buffers.stride;
    const std::byte* from = q.address(block.token(row), block.head(row));
    // A 16-bit cache has the type of q. An FP8 one has the order of fp16, which is that of the elements.
    if constexpr (is_fp8(kType)) {
      std::fill_n(query, buffers.stride, 0.0f);
      upcast(q.dtype, from, head_dim, query, kStepFactor<kType>);
    } else if (HWY_TARGET == HWY_AVX3 && block.job.bf16_pairs) {
      std::fill_n(query, buffers.stride, 0.0f);
      std::memcpy(query, from, head_dim * size_of(kType));
    } else {
      upcast_steps<kType>(from, head_dim, query);
    }
  }
}

template <DType kType>
void finish_rows(const Block& block, const BlockBuffers& buffers, const Partials& partials) {
  for (int row = 0; row < block.rows; ++row) {
    for (int i = 0; i < block.job.shape.v_dim; i += kStep) {
      const auto half = [&](int at) HWY_ATTR {
        return hn::Mul(load(buffers.outputs + row * buffers.stride + at), splat(kStepFactor<kType>));
      };
      store_in_order<kType>({{half(i), half(i + kLanes)}}, partials.outputs + row * partials.stride + i);
    }
  }
}

// Groups are as even as can be, since a lone row pays for the upcast by itself.
template <DType kType, class Action>
HWY_INLINE void for_row_groups(const Block& block, const BlockBuffers& buffers, const Action& action) {
  for (int first = 0; first < block.head_rows;) {
    const int left = block.head_rows - first;
    const int rows = left == kMaxGroupRows + 1 ? left / 2 : std::min(left, kMaxGroupRows);
    if (rows == 1) action(RowGroup<kType, 1>(block, first, buffers));
    if (rows == 2) action(RowGroup<kType, 2>(block, first, buffers));
    if (rows == 3) action(RowGroup<kType, 3>(block, first, buffers));
    if (rows > 3) action(RowGroup<kType, kMaxGroupRows>(block, first, buffers));
    first += rows;
  }
}

template <DType kType>
void attend_rows_of(const Block& block, KeyRange all, const BlockBuffers& buffers, const Partials& partials) {
  const Job& job = block.job;
  const int lead = run_keys(block);
  std::fill_n(buffers.tile, block.kv_heads * buffers.stride, 0.0f);
  const bool may_reorder =
      lead < job.tile_keys && !job.shape.deterministic && job.alibi == nullptr && !job.shape.token_mask;
  // The keys that every row sees.
  const KeyRange common = block.visible(block.rows - 1, 0).within(all);
  const auto locate = [&](Tile& tile, const Tensor& cache, int start) {
    tile.locate(block, cache, start, all.within({start, start + job.tile_keys}),
                reinterpret_cast<const std::byte*>(buffers.tile));
    if (may_reorder && common.first <= start && start + job.tile_keys <= common.end) tile.interleave();
  };
  const auto for_runs = [&](const Tile& tile, const auto& action) HWY_ATTR {
    for (int first = tile.places.first / lead * lead; first < tile.places.end; first += lead) {
      for_row_groups<kType>(block, buffers,
                            [&](const auto& group) HWY_ATTR { action(group, KeyRange{first, first + lead}); });
    }
  };
  Tile keys, values;
  locate(keys, job.k, all.first / job.tile_keys * job.tile_keys);
  for (int place = keys.places.first; place < std::min(keys.places.first + lead, keys.places.end); ++place) {
    const int64_t bytes = block.kv_heads * keys.head_bytes;
    for (int64_t at = 0; at < bytes; at += cpu::Scratch::kLineBytes) prefetch(keys.addresses[place] + at);
  }
  start_rows<kType>(block, buffers, partials);
  while (!keys.places.empty()) {
    locate(values, job.v, keys.start);
    keys.lead_into(values, lead);
    for_runs(keys, [&](const auto& group, KeyRange run) HWY_ATTR { group.multiply_qk(keys, run); });
    for_row_groups<kType>(block, buffers, [&](const auto& group) HWY_ATTR { group.softmax(keys, partials); });
    locate(keys, job.k, keys.start + job.tile_keys);
    values.lead_into(keys, lead);
    for_runs(values, [&](const auto& group, KeyRange run) HWY_ATTR { group.accumulate_pv(values, run); });
  }
  finish_rows<kType>(block, buffers, partials);
}

void attend_rows(const Block& block, KeyRange keys, const BlockBuffers& buffers, const Partials& partials) {
  with_type(block.job.shape.kv_dtype, [&](auto type) HWY_ATTR {
    if constexpr (type() != DType::fp32) attend_rows_of<type()>(block, keys, buffers, partials);
  });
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
