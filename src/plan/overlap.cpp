#include "plan/overlap.h"

#include <algorithm>
#include <array>

namespace tilewright {
namespace {

// The offsets 0, stride, ..., last * stride, in bytes.
struct Term {
  uint64_t stride, last;

  uint64_t reach() const { return stride * last; }
};

// The sums of one offset from each term. The terms are in ascending order of their strides.
class Offsets {
 public:
  void add(const Tensor& tensor) {
    const uint64_t element = size_of(tensor.dtype);
    add({1, element - 1});
    for (int dim = 0; dim < tensor.rank; ++dim) {
      add({static_cast<uint64_t>(tensor.strides[dim]) * element, static_cast<uint64_t>(tensor.shape[dim] - 1)});
    }
  }

  bool are_distinct() const {
    uint64_t reach = 0;
    for (int i = 0; i < count_; reach += terms_[i++].reach()) {
      if (terms_[i].stride <= reach) return false;
    }
    return true;
  }

  bool may_include(uint64_t offset) {
    join_terms();
    uint64_t reach = 0;
    for (int i = 0; i < count_; ++i) reach += terms_[i].reach();
    return search(count_, offset, reach);
  }

 private:
  void add(const Term& term) {
    if (term.stride == 0 || term.last == 0) return;
    int place = count_++;
    for (; place > 0 && terms_[place - 1].stride > term.stride; --place) terms_[place] = terms_[place - 1];
    terms_[place] = term;
  }

  // A term joins a finer one whose offsets fill its gaps. Two slices' rows thus become one term, not a search.
  void join_terms() {
    int kept = std::min(count_, 1);
    for (int i = 1; i < count_; ++i) {
      Term& finer = terms_[kept - 1];
      if (terms_[i].stride <= finer.reach() + finer.stride && terms_[i].stride % finer.stride == 0) {
        finer.last += terms_[i].reach() / finer.stride;
      } else {
        terms_[kept++] = terms_[i];
      }
    }
    count_ = kept;
  }

  // Among the first `count` terms, which together have this reach.
  bool search(int count, uint64_t offset, uint64_t reach) {
    if (count == 0) return offset == 0;
    const Term& term = terms_[count - 1];
    const uint64_t finer_reach = reach - term.reach();
    const uint64_t min = offset <= finer_reach ? 0 : (offset - finer_reach - 1) / term.stride + 1;
    for (uint64_t index = min; index <= std::min(term.last, offset / term.stride); ++index) {
      if (--steps_left_ < 0 || search(count - 1, offset - index * term.stride, finer_reach)) return true;
    }
    return false;
  }

  std::array<Term, size_t{2} * (kMaxRank + 1)> terms_;
  int count_ = 0;
  int steps_left_ = 1 << 16;
};

}  // namespace

ByteRange ByteRange::of(const Tensor& tensor) {
  uint64_t elements = 1;
  for (int dim = 0; dim < tensor.rank; ++dim) {
    if (tensor.shape[dim] == 0) return {};
    elements += static_cast<uint64_t>(tensor.shape[dim] - 1) * tensor.strides[dim];
  }
  const auto begin = reinterpret_cast<uintptr_t>(tensor.data);
  return {begin, begin + elements * size_of(tensor.dtype)};
}

// Counting b's bytes back from its last, one byte of each is the same where their offsets add up to the distance
// from a's first byte to b's last.
bool may_overlap(const Tensor& a, const Tensor& b) {
  const ByteRange of_a = ByteRange::of(a), of_b = ByteRange::of(b);
  if (!of_a.meets(of_b)) return false;
  Offsets offsets;
  offsets.add(a);
  offsets.add(b);
  return offsets.may_include(of_b.end - 1 - of_a.begin);
}

bool may_overlap_itself(const Tensor& tensor) {
  if (ByteRange::of(tensor).end == 0) return false;
  Offsets offsets;
  offsets.add(tensor);
  return !offsets.are_distinct();
}

bool coincide(const Tensor& a, const Tensor& b) {
  if (a.data != b.data || a.rank != b.rank || size_of(a.dtype) != size_of(b.dtype)) return false;
  for (int dim = 0; dim < a.rank; ++dim) {
    if (a.shape[dim] != b.shape[dim] || (a.shape[dim] > 1 && a.strides[dim] != b.strides[dim])) return false;
  }
  return true;
}

}  // namespace tilewright
