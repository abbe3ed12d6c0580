#include <algorithm>
#include <optional>
#include <vector>

#include "ops/indexer/operands.h"
#include "ops/indexer/reference.h"
#include "support/arithmetic.h"

namespace tilewright::indexer {
namespace {

Sizes sizes_of(const Shape& shape) {
  // One page belongs to no sequence.
  int64_t pages = 1;
  for (const int64_t length : shape.kv_lens) pages += ceil_div(length, shape.page);
  return {shape.tokens(),  std::ssize(shape.kv_lens), pages, ceil_div(shape.longest_kv, shape.page), 0,
          shape.longest_kv};
}

// Fills the slots in use, on shuffled pages if there is a table.
class CacheFiller {
 public:
  CacheFiller(TestCase& inputs, Random& random, double deviation)
      : keys_(inputs[kK]),
        scales_(inputs[kKScales]),
        table_(inputs[kBlockTable]),
        random_(random),
        deviation_(deviation),
        page_(keys_.extent(1)),
        free_pages_(random.permutation(keys_.extent(0))) {
    if (NormalPool::pays_for(keys_.elements())) pool_.emplace(keys_.dtype(), deviation, random);
  }

  void fill(int64_t sequence, int64_t length) {
    // Copying is slow, so a long sequence repeats keys only at its start.
    constexpr int64_t kRepeatsBelow = 1 << 14;
    for (int64_t key = 0; key < length; ++key) {
      if (table_.present() && key % page_ == 0) {
        table_.set(free_pages_.back(), sequence, key / page_);
        free_pages_.pop_back();
      }
      if (key % 3 == 2 && key < kRepeatsBelow) {
        copy(place_of(sequence, random_.below(key)), place_of(sequence, key));
      } else {
        draw(place_of(sequence, key));
      }
    }
  }

 private:
  struct Place {
    int64_t page, slot;
  };

  Place place_of(int64_t sequence, int64_t key) const {
    return {table_.present() ? table_.integer(sequence, key / page_) : key / page_, key % page_};
  }

  void draw(Place to) {
    if (scales_.present()) scales_.set(random_.uniform(0.5, 2) / deviation_, to.page, to.slot);
    if (pool_) return keys_.fill_row(*pool_, random_, to.page, to.slot, 0);
    for (int64_t i = 0; i < keys_.extent(2); ++i) keys_.set(deviation_ * random_.normal(), to.page, to.slot, i);
  }

  void copy(Place from, Place to) {
    if (scales_.present()) scales_.set(scales_.get(from.page, from.slot), to.page, to.slot);
    for (int64_t i = 0; i < keys_.extent(2); ++i) keys_.set(keys_.get(from.page, from.slot, i), to.page, to.slot, i);
  }

  HostTensor &keys_, &scales_, &table_;
  Random& random_;
  double deviation_;
  int64_t page_;
  std::vector<int64_t> free_pages_;
  std::optional<NormalPool> pool_;
};

// About the keys up to each query's own, with ragged edges. The batch's second row has none.
void fill_ranges(TestCase& inputs, Random& random, int64_t first_row, int64_t rows, int64_t keys) {
  constexpr int64_t kRaggedKeys = 8;
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    const int64_t later_rows = first_row + rows - 1 - row;
    const int64_t end = row == 1 ? 0 : std::max<int64_t>(keys - later_rows - random.below(kRaggedKeys), 0);
    inputs[kKeyEnds].set(end, row);
    if (inputs[kKeyStarts].present()) inputs[kKeyStarts].set(random.below(std::min(keys + 1, kRaggedKeys)), row);
  }
}

}  // namespace

TestCase make_inputs(const Shape& shape, const Signature& signature, uint64_t seed) {
  // Most of FP8's range.
  const double deviation = is_fp8(shape.dtype) ? 50 : 1;
  Random random(seed);
  TestCase inputs(signature, sizes_of(shape));
  inputs[kQ].fill_normal(random, deviation);
  inputs[kWeights].fill_normal(random, 1 / deviation);
  CacheFiller cache(inputs, random, deviation);
  int64_t row = 0;
  if (shape.has_table) inputs[kQStarts].set(0, 0);
  for (int64_t sequence = 0; sequence < std::ssize(shape.kv_lens); ++sequence) {
    if (shape.writes_logits()) {
      fill_ranges(inputs, random, row, shape.q_lens[sequence], shape.kv_lens[sequence]);
    } else {
      inputs[kKvLens].set(shape.kv_lens[sequence], sequence);
    }
    row += shape.q_lens[sequence];
    if (shape.has_table) inputs[kQStarts].set(row, sequence + 1);
    cache.fill(sequence, shape.kv_lens[sequence]);
  }
  return inputs;
}

}  // namespace tilewright::indexer
