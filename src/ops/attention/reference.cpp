#include "ops/attention/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/attention/operands.h"
#include "ops/common/quantized_output.h"

namespace tilewright::attention {
namespace {

using Row = std::vector<double>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Result {
  Row values;
  double lse = -kInfinity;
};

// One sequence's keys and values for one KV head. It shares no logic with the kernels, masks included.
class Reference {
 public:
  Reference(const Shape& shape, const TestCase& inputs, int64_t sequence, int kv_head)
      : shape_(shape), inputs_(inputs), sequence_(sequence) {
    for (int64_t key = 0, count = count_keys(); key < count; ++key) {
      keys_.push_back(read(kK, kKScale, key, kv_head));
      if (!shape.v_in_k) values_.push_back(read(kV, kVScale, key, kv_head));
    }
    if (!shape.new_keys) return;
    for (int64_t token = inputs[kQStarts].integer(sequence); token < inputs[kQStarts].integer(sequence + 1); ++token) {
      keys_.push_back(inputs[kKNew].row(token, kv_head));
      if (!shape.v_in_k) values_.push_back(inputs[kVNew].row(token, kv_head));
    }
  }

  int64_t length() const { return std::ssize(keys_); }

  std::vector<int64_t> seen_by(int64_t token, int64_t position, int64_t q_len) const {
    std::vector<int64_t> seen;
    for (int64_t i = 0; i < (shape_.is_sparse() ? shape_.top : length()); ++i) {
      const int64_t key = shape_.is_sparse() ? inputs_[kIndices].integer(token, i) : i;
      if (key >= 0 && key < length() && sees(position, key) && !is_masked(token, position, q_len, key)) {
        seen.push_back(key);
      }
    }
    return seen;
  }

  Result attend(const Row& query, int head, int64_t position, const std::vector<int64_t>& seen) const {
    const double sink = shape_.sinks ? inputs_[kSinks].get(head) : -kInfinity;
    Row scores;
    double highest = sink;
    for (const int64_t key : seen) {
      scores.push_back(score(query, head, position, key));
      highest = std::max(highest, scores.back());
    }
    Result result{Row(shape_.v_dim)};
    if (highest == -kInfinity) return result;
    double sum = std::exp(sink - highest);
    for (const double each : scores) sum += std::exp(each - highest);
    result.lse = highest + std::log(sum);
    for (size_t item = 0; item < seen.size(); ++item) {
      const double weight = std::exp(scores[item] - result.lse);
      const Row& value = (shape_.v_in_k ? keys_ : values_)[seen[item]];
      for (int i = 0; i < shape_.v_dim; ++i) result.values[i] += weight * value[i];
    }
    return result;
  }

 private:
  int64_t count_keys() const {
    if (shape_.has_kv_starts()) {
      const int64_t room = inputs_[shape_.has_slots() ? kSlots : kK].extent(0);
      return std::min(inputs_[kKvStarts].integer(sequence_ + 1), room) - inputs_[kKvStarts].integer(sequence_);
    }
    const int64_t room = shape_.is_unpaged() ? inputs_[kK].extent(1) : inputs_[kBlockTable].extent(1) * shape_.page;
    return shape_.index == KeyIndex::dense ? room : std::min(inputs_[kKvLens].integer(sequence_), room);
  }

  Row stored_row(const HostTensor& cache, int64_t key, int kv_head) const {
    const int64_t entry = shape_.has_kv_starts() ? inputs_[kKvStarts].integer(sequence_) + key : key;
    if (shape_.index == KeyIndex::packed) return cache.row(entry, kv_head);
    if (shape_.is_unpaged()) return cache.row(sequence_, key, kv_head);
    const int64_t slot = shape_.has_slots() ? inputs_[kSlots].integer(entry)
                                            : inputs_[kBlockTable].integer(sequence_, key / shape_.page) * shape_.page +
                                                  key % shape_.page;
    if (slot < 0 || slot / shape_.page >= cache.extent(0)) return Row(cache.extent(3));
    return shape_.new_keys ? cache.row(slot, kv_head) : cache.row(slot / shape_.page, slot % shape_.page, kv_head);
  }

  Row read(int cache_operand, int scale_operand, int64_t key, int kv_head) const {
    Row row = stored_row(inputs_[cache_operand], key, kv_head);
    const double scale = inputs_[scale_operand].present() ? inputs_[scale_operand].get(0) : 1;
    for (double& value : row) value *= scale;
    return row;
  }

  bool sees(int64_t position, int64_t key) const {
    return key - position <= shape_.later_keys && (shape_.window == 0 || position - key < shape_.window) &&
           (shape_.chunk == 0 || key / shape_.chunk == position / shape_.chunk);
  }

  bool is_masked(int64_t token, int64_t position, int64_t q_len, int64_t key) const {
    const int64_t first_new = length() - q_len;
    if (!shape_.token_mask || key < first_new) return false;
    if (!shape_.ragged_mask) return inputs_[kMask].get(token, key - first_new) == 0;
    const int64_t start = inputs_[kMaskStarts].integer(sequence_);
    const int64_t width = (inputs_[kMaskStarts].integer(sequence_ + 1) - start) / q_len;
    return inputs_[kMask].get(start + (position - first_new + 1) * width - (length() - key)) == 0;
  }

  double score(const Row& query, int head, int64_t position, int64_t key) const {
    const double given_scale = inputs_.scalars[kSoftmaxScale];
    double result = std::transform_reduce(query.begin(), query.end(), keys_[key].begin(), 0.0);
    result *= given_scale != 0 ? given_scale : 1 / std::sqrt(shape_.head_dim);
    if (shape_.softcap != 0) result = shape_.softcap * std::tanh(result / shape_.softcap);
    if (const HostTensor& slopes = inputs_[kAlibi]; shape_.alibi) {
      result -= (slopes.rank() == 2 ? slopes.get(sequence_, head) : slopes.get(head)) * std::abs(position - key);
    }
    return result;
  }

  const Shape& shape_;
  const TestCase& inputs_;
  int64_t sequence_;
  std::vector<Row> keys_, values_;
};

class Comparison {
 public:
  Comparison(const Shape& shape, const TestCase& before, const TestCase& after)
      : shape_(shape),
        before_(before),
        after_(after),
        // P is rounded to the input's type, so a wider output is no more exact.
        rows_("out", std::max(tolerance_of(shape.dtype), tolerance_of(shape.out_dtype))) {}

  int64_t sequences() const {
    if (shape_.has_kv_starts()) return before_[kKvStarts].extent(0) - 1;
    return before_[shape_.index == KeyIndex::dense ? kK : kKvLens].extent(0);
  }

  int64_t first_token(int64_t sequence) const {
    if (before_[kQStarts].present()) return before_[kQStarts].integer(sequence);
    return sequence == 0 ? 0 : sequence * (before_[kQ].extent(0) / sequences());
  }

  void add_sequence(int64_t sequence, const std::vector<int64_t>& tokens) {
    // Blocks of FP8 may straddle heads, so they wait for the token's last one.
    std::vector<Row> all_heads(shape_.quantizes() ? tokens.size() : 0);
    for (int kv_head = 0; kv_head < shape_.kv_heads; ++kv_head) {
      const Reference reference(shape_, before_, sequence, kv_head);
      for (size_t i = 0; i < tokens.size(); ++i) {
        const int64_t token = tokens[i];
        const int64_t position = reference.length() + token - first_token(shape_.prefix ? sequence : sequence + 1);
        const std::vector<int64_t> seen =
            reference.seen_by(token, position, first_token(sequence + 1) - first_token(sequence));
        for (int head = kv_head * shape_.group(); head < (kv_head + 1) * shape_.group(); ++head) {
          const Result expected = reference.attend(before_[kQ].row(token, head), head, position, seen);
          if (shape_.lse) add_lse(token, head, expected.lse);
          if (shape_.quantizes()) {
            all_heads[i].insert(all_heads[i].end(), expected.values.begin(), expected.values.end());
          } else {
            rows_.add_rounded(shape_.out_dtype, row_of(token, head), after_[kOut].row(token, head), expected.values);
          }
        }
      }
    }
    for (size_t i = 0; i < all_heads.size(); ++i) add_quantized(tokens[i], all_heads[i]);
  }

  void add_untouched(int64_t token) {
    for (int head = 0; head < shape_.heads; ++head) {
      rows_.add(row_of(token, head), after_[kOut].row(token, head), before_[kOut].row(token, head));
      if (shape_.lse) add_lse(token, head, before_[kLse].get(token, head));
    }
    if (shape_.quantizes()) untouched_scales_.add(token, scales_of(after_, token), scales_of(before_, token));
  }

  Verdict verdict() const { return (rows_.verdict() &= lses_) &= untouched_scales_.verdict(); }

 private:
  int64_t row_of(int64_t token, int head) const { return token * shape_.heads + head; }

  static Row scales_of(const TestCase& tensors, int64_t token) {
    Row scales(tensors[kOutScales].extent(1));
    for (int64_t i = 0; i < std::ssize(scales); ++i) scales[i] = tensors[kOutScales].get(token, i);
    return scales;
  }

  void add_lse(int64_t token, int head, double expected) {
    lses_ &= compare_lse(row_of(token, head), after_[kLse].get(token, head), expected);
  }

  void add_quantized(int64_t token, const Row& expected) {
    Row values;
    for (int head = 0; head < shape_.heads; ++head) {
      const Row row = after_[kOut].row(token, head);
      values.insert(values.end(), row.begin(), row.end());
    }
    const Row actual =
        before_quantizing(after_[kOut].dtype(), shape_.block, values, scales_of(after_, token), expected, shape_.pow2);
    for (int head = 0; head < shape_.heads; ++head) {
      const auto part = [&](const Row& all) {
        return std::span(all).subspan(int64_t{head} * shape_.v_dim, shape_.v_dim);
      };
      rows_.add_rounded(shape_.dtype, row_of(token, head), part(actual), part(expected));
    }
  }

  const Shape& shape_;
  const TestCase& before_;
  const TestCase& after_;
  RowComparison rows_;
  RowComparison untouched_scales_{"out_scales", 0};
  Verdict lses_;
};

}  // namespace

Verdict compare_with_reference(const Shape& shape, const TestCase& before, const TestCase& after, Coverage coverage) {
  Comparison comparison(shape, before, after);
  const int64_t all_tokens = before[kQ].extent(0);
  const int64_t sequences = comparison.sequences();
  const double flops_per_token =
      2.0 * shape.heads * shape.chosen_of(shape.longest_kv()) * (shape.head_dim + shape.v_dim);
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    std::vector<int64_t> tokens;
    for (int64_t token = comparison.first_token(sequence); token < comparison.first_token(sequence + 1); ++token) {
      if (is_covered(coverage, token, all_tokens, flops_per_token)) tokens.push_back(token);
    }
    if (!tokens.empty()) comparison.add_sequence(sequence, tokens);
  }
  for (int64_t token = comparison.first_token(sequences); token < all_tokens; ++token) comparison.add_untouched(token);
  return comparison.verdict();
}

Verdict compare_lse(int64_t row, double actual, double expected) {
  constexpr double kAbsoluteLimit = 1e-3;
  constexpr double kRelativeLimit = 1e-5;
  const bool same = std::isfinite(expected)
                        ? std::abs(actual - expected) <= kAbsoluteLimit + kRelativeLimit * std::abs(expected)
                        : actual == expected || (std::isnan(actual) && std::isnan(expected));
  if (same) return {};
  return {.failure = fmt::format("row {} of lse is {:.6g}, not {:.6g}", row, actual, expected)};
}

}  // namespace tilewright::attention
