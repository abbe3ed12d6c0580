#include "ops/attention/inputs.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "ops/attention/operands.h"
#include "support/arithmetic.h"

namespace tilewright::attention {
namespace {

constexpr double kScoreDeviation = 3;

// Each matrix has a few columns before those that count.
std::vector<int64_t> ragged_mask_sizes(const Shape& shape) {
  constexpr int kUnusedColumns = 3;
  std::vector<int64_t> sizes = shape.q_lens;
  for (int64_t& size : sizes) size *= size + kUnusedColumns;
  return sizes;
}

// The keys that each sequence has in the cache.
std::vector<int64_t> cached_lengths(const Shape& shape) {
  std::vector<int64_t> lengths = shape.kv_lens;
  for (size_t i = 0; shape.new_keys && i < lengths.size(); ++i)
    lengths[i] = std::max<int64_t>(lengths[i] - shape.q_lens[i], 0);
  return lengths;
}

Sizes sizes_of(const Shape& shape) {
  // One page belongs to no sequence.
  int64_t pages = 1;
  const std::vector<int64_t> cached = cached_lengths(shape);
  for (const int64_t length : cached) pages += ceil_div(length, shape.page);
  const int64_t entries = shape.has_kv_starts() ? std::reduce(cached.begin(), cached.end())
                                                : ceil_div(shape.longest_kv(), shape.keys_of_entry());
  Sizes sizes{shape.tokens(), shape.sequences(), pages, entries};
  if (shape.token_mask) {
    const std::vector<int64_t> flags = ragged_mask_sizes(shape);
    sizes[kMaskEntries] = shape.ragged_mask ? std::reduce(flags.begin(), flags.end()) : shape.longest_query();
  }
  return sizes;
}

void fill_starts(HostTensor& starts, const std::vector<int64_t>& lengths) {
  if (!starts.present()) return;
  starts.set(0, 0);
  for (size_t i = 0; i < lengths.size(); ++i) starts.set(starts.get(i) + lengths[i], i + 1);
}

// Values of unit deviation, once they are multiplied by the scale that this draws.
double draw_scale(HostTensor& scale, Random& random) {
  if (!scale.present()) return 1;
  scale.set(random.uniform(0.02, 0.06), 0);
  return scale.get(0);
}

// Fills the slots in use of the keys or of the values, which may be absent.
class CacheFiller {
 public:
  CacheFiller(HostTensor& cache, HostTensor& scale, Random& random)
      : cache_(cache), random_(random), scale_(draw_scale(scale, random)) {
    if (cache.present() && NormalPool::pays_for(cache.elements())) pool_.emplace(cache.dtype(), 1 / scale_, random);
  }

  // A cache with no pages has only a slot.
  void fill(int64_t page, int64_t slot) {
    if (!cache_.present()) return;
    const bool is_packed = cache_.rank() == 3;
    const int64_t heads = cache_.extent(cache_.rank() - 2), values = cache_.extent(cache_.rank() - 1);
    for (int64_t head = 0; head < heads; ++head) {
      if (pool_) {
        is_packed ? cache_.fill_row(*pool_, random_, slot, head, 0)
                  : cache_.fill_row(*pool_, random_, page, slot, head);
        continue;
      }
      for (int64_t i = 0; i < values; ++i) {
        const double value = random_.normal() / scale_;
        is_packed ? cache_.set(value, slot, head, i) : cache_.set(value, page, slot, head, i);
      }
    }
  }

 private:
  HostTensor& cache_;
  Random& random_;
  double scale_;
  std::optional<NormalPool> pool_;
};

// As many of the keys from `first` to `end` as fit, evenly spread and in any order, and then -1.
std::vector<int64_t> draw_list(int64_t top, int64_t first, int64_t end, Random& random) {
  const int64_t count = std::clamp<int64_t>(end - first, 0, top);
  std::vector<int64_t> list = random.permutation(count);
  for (int64_t& item : list) {
    const int64_t low = (end - first) * item / count, high = (end - first) * (item + 1) / count;
    item = first + low + random.below(high - low);
  }
  list.resize(top, tw::kPaddingIndex);
  return list;
}

// Returns which of the sequence's keys some query sees.
std::vector<bool> fill_lists(const Shape& shape, int64_t sequence, int64_t first_token, HostTensor& indices,
                             Random& random) {
  const tw::attention::Mask mask = shape.mask();
  const auto q_len = static_cast<int>(shape.q_lens[sequence]), kv_len = static_cast<int>(shape.kv_lens[sequence]);
  std::vector<bool> seen(kv_len);
  for (int query = 0; query < q_len; ++query) {
    const int64_t token = first_token + query;
    const int position = mask.first_position(q_len, kv_len) + query;
    const int end = mask.end_key(position, kv_len);
    std::vector<int64_t> list = draw_list(shape.top, mask.first_key(position), end, random);
    for (const int64_t key : list) {
      if (key != tw::kPaddingIndex) seen[key] = true;
    }
    // Some lists have their holes anywhere, and a key that the mask hides. They are too few to sway a timing.
    const bool is_scattered = std::has_single_bit(static_cast<uint64_t>(token));
    if (is_scattered && list.back() == tw::kPaddingIndex && end >= 0 && end < kv_len) list.back() = end;
    const std::vector<int64_t> order = random.permutation(is_scattered ? shape.top : 0);
    for (int item = 0; item < shape.top; ++item) indices.set(list[is_scattered ? order[item] : item], token, item);
  }
  return seen;
}

void fill_cache(const Shape& shape, TestCase& inputs, Random& random) {
  CacheFiller keys(inputs[kK], inputs[kKScale], random);
  CacheFiller values(inputs[kV], inputs[kVScale], random);
  const std::vector<int64_t> pages = random.permutation(shape.is_unpaged() ? 0 : inputs[kK].extent(0));
  const std::vector<int64_t> cached = cached_lengths(shape);
  int64_t first_token = 0, first_page = 0;
  for (int64_t sequence = 0; sequence < shape.sequences(); ++sequence) {
    const int64_t length = shape.kv_lens[sequence];
    const int first_seen = shape.mask().first_seen(static_cast<int>(shape.q_lens[sequence]), static_cast<int>(length));
    const std::vector<bool> listed =
        shape.is_sparse() ? fill_lists(shape, sequence, first_token, inputs[kIndices], random) : std::vector<bool>();
    first_token += shape.q_lens[sequence];
    if (inputs[kKvLens].present()) inputs[kKvLens].set(length, sequence);
    const int64_t first_entry = shape.has_kv_starts() ? inputs[kKvStarts].integer(sequence) : 0;
    for (int64_t key = 0; key < cached[sequence]; ++key) {
      const int64_t page = shape.is_unpaged() ? sequence : pages[first_page + key / shape.page];
      const int64_t slot = shape.is_unpaged() ? first_entry + key : key % shape.page;
      if (shape.has_slots()) inputs[kSlots].set(page * shape.page + slot, first_entry + key);
      if (shape.index == KeyIndex::table) inputs[kBlockTable].set(page, sequence, key / shape.page);
      if (key < first_seen || (shape.is_sparse() && !listed[key])) continue;
      keys.fill(page, shape.new_keys ? page : slot);
      values.fill(page, shape.new_keys ? page : slot);
    }
    first_page += ceil_div(cached[sequence], shape.page);
  }
}

void fill_heads(const Shape& shape, TestCase& inputs, Random& random) {
  const auto longest = static_cast<int>(shape.longest_kv());
  const int64_t keys = shape.chosen_of(std::max(longest - shape.mask().first_key(longest - 1), 1));
  // A little under the expected maximum of that many scores.
  const double typical_lse = 0.85 * kScoreDeviation * std::sqrt(2 * std::log(keys));
  for (int head = 0; head < shape.heads; ++head) {
    if (shape.sinks) inputs[kSinks].set(typical_lse + random.normal(), head);
    const double slope = std::exp2(-1 - 7.0 * head / shape.heads);
    if (inputs[kAlibi].rank() == 1) inputs[kAlibi].set(slope, head);
    for (int64_t i = 0; inputs[kAlibi].rank() == 2 && i < shape.sequences(); ++i) {
      inputs[kAlibi].set(slope * random.uniform(0.25, 1), i, head);
    }
  }
}

}  // namespace

TestCase make_inputs(const Shape& shape, const Signature& signature, uint64_t seed) {
  Random random(seed);
  TestCase inputs(signature, sizes_of(shape));
  inputs[kQ].fill_normal(random, kScoreDeviation);
  fill_starts(inputs[kQStarts], shape.q_lens);
  fill_starts(inputs[kKvStarts], cached_lengths(shape));
  for (const int operand : {kKNew, kVNew}) {
    if (inputs[operand].present()) inputs[operand].fill_normal(random, 1);
  }
  fill_cache(shape, inputs, random);
  fill_heads(shape, inputs, random);
  if (shape.token_mask) {
    fill_starts(inputs[kMaskStarts], ragged_mask_sizes(shape));
    inputs[kMask].fill([&] { return static_cast<double>(random.below(2) * (1 + random.below(255))); });
  }
  return inputs;
}

}  // namespace tilewright::attention
