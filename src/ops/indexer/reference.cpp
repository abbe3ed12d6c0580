#include "ops/indexer/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ops/indexer/operands.h"

namespace tilewright::indexer {
namespace {

constexpr double kLowest = -std::numeric_limits<double>::infinity();

// A kernel's own score may be off by the margin. NaN is kLowest, and an infinity the largest finite number.
struct Score {
  double value, margin;

  auto operator<=>(const Score&) const = default;
};

// The error of a dot product, relative to the size of its terms. NVIDIA's FP8 MMAs truncate to 13 bits, each time.
double dot_tolerance(const Shape& shape) {
  constexpr double kDepthOfMma = 32;
  return is_fp8(shape.dtype) ? 0x1p-10 * std::ceil(shape.head_dim / kDepthOfMma) : 0x1p-14;
}

// One sequence's keys. Those on a page outside the cache are zeros.
class Keys {
 public:
  Keys(const Shape& shape, const TestCase& inputs, int64_t sequence, int64_t count)
      : shape_(shape), inputs_(inputs), values_(count * shape.head_dim), scales_(count) {
    for (int64_t key = 0; key < count; ++key) {
      const int64_t entry = key / shape.page, slot = key % shape.page;
      const int64_t page = shape.has_table ? inputs[kBlockTable].integer(sequence, entry) : entry;
      if (page < 0 || page >= inputs[kK].extent(0)) continue;
      std::ranges::copy(inputs[kK].row(page, slot), &values_[key * shape.head_dim]);
      scales_[key] = inputs[kKScales].present() ? inputs[kKScales].get(page, slot) : 1;
    }
  }

  std::vector<Score> scores(int64_t row, int64_t count) const {
    const double tolerance = dot_tolerance(shape_);
    std::vector<Score> scores(count);
    for (int head = 0; head < shape_.heads; ++head) {
      const std::vector<double> query = inputs_[kQ].row(row, head);
      const double weight = inputs_[kWeights].get(row, head);
      for (int64_t key = 0; key < count; ++key) {
        const auto [dot, squares] = multiply(query, key);
        const double error = tolerance * std::sqrt(squares + dot * dot);
        scores[key].value += weight * (dot < 0 ? 0 : dot);
        // Heads err independently, so their errors add as squares.
        if (dot > -error) scores[key].margin += weight * error * weight * error;
      }
    }
    for (int64_t key = 0; key < count; ++key) scores[key] = scaled(scores[key], scales_[key]);
    return scores;
  }

 private:
  // The sum of the products, and of their squares.
  std::pair<double, double> multiply(const std::vector<double>& query, int64_t key) const {
    const double* values = &values_[key * shape_.head_dim];
    double dot = 0, squares = 0;
    for (size_t i = 0; i < query.size(); ++i) {
      const double product = query[i] * values[i];
      dot += product;
      squares += product * product;
    }
    return {dot, squares};
  }

  static Score scaled(Score sum, double scale) {
    const double value = sum.value * scale;
    if (std::isnan(value)) return {kLowest, 0};
    if (std::isinf(value)) return {std::copysign(std::numeric_limits<double>::max(), value), 0};
    return {value, std::sqrt(sum.margin) * std::abs(scale)};
  }

  const Shape& shape_;
  const TestCase& inputs_;
  std::vector<double> values_, scales_;
};

template <class... Args>
Verdict wrong_row(int64_t row, fmt::format_string<Args...> format, Args&&... args) {
  return {.failure = fmt::format("row {} of indices {}", row, fmt::format(format, std::forward<Args>(args)...))};
}

// As many visible positions as there can be, ascending, and then padding.
Verdict verify_form(int64_t row, std::span<const double> listed, int64_t visible) {
  for (int64_t i = 0; i < std::ssize(listed); ++i) {
    if (i >= visible) {
      if (listed[i] != tw::kPaddingIndex) return wrong_row(row, "has {} at {}, not -1", listed[i], i);
    } else if (const double lowest = i == 0 ? 0 : listed[i - 1] + 1; listed[i] < lowest || listed[i] >= visible) {
      return wrong_row(row, "has {} at {}; expected {} to {}", listed[i], i, lowest, visible - 1);
    }
  }
  return {};
}

// No key that is left out may be certain to beat one that is listed.
Verdict verify_cut(int64_t row, const std::vector<Score>& scores, const std::vector<bool>& is_listed) {
  using Bound = std::pair<double, int64_t>;  // with minus the position, since the lower wins
  Bound worst_listed{-kLowest, 0}, best_left{kLowest, std::numeric_limits<int64_t>::min()};
  double min_listed = -kLowest, max_left = kLowest, squares = 0;
  for (int64_t key = 0; key < std::ssize(scores); ++key) {
    const auto [value, margin] = scores[key];
    if (is_listed[key]) {
      worst_listed = std::min(worst_listed, {value + margin, -key});
      min_listed = std::min(min_listed, value);
    } else {
      best_left = std::max(best_left, {value - margin, -key});
      max_left = std::max(max_left, value);
    }
    if (std::isfinite(value * value)) squares += value * value;
  }
  Verdict verdict;
  if (best_left > worst_listed) {
    const int64_t listed = -worst_listed.second, left = -best_left.second;
    verdict = wrong_row(row, "lists key {}, of score {:.6g}, but not key {}, of {:.6g}", listed, scores[listed].value,
                        left, scores[left].value);
  }
  if (max_left > min_listed)
    verdict.error = std::min((max_left - min_listed) / std::sqrt(squares / scores.size()), 1.0);
  return verdict;
}

// Keys with the same score and margin are the same key, to which a kernel must give the same bits.
Verdict verify_ties(int64_t row, const std::vector<Score>& scores, const std::vector<bool>& is_listed) {
  std::map<Score, int64_t> later_listed;
  for (int64_t key = std::ssize(scores) - 1; key >= 0; --key) {
    if (is_listed[key]) {
      later_listed[scores[key]] = key;
    } else if (const auto tied = later_listed.find(scores[key]); tied != later_listed.end()) {
      return wrong_row(row, "lists key {} but not key {}, which ties with it and comes first", tied->second, key);
    }
  }
  return {};
}

Verdict verify_choice(int64_t row, std::span<const double> listed, const std::vector<Score>& scores) {
  std::vector<bool> is_listed(scores.size());
  for (const double key : listed) is_listed[static_cast<size_t>(key)] = true;
  return verify_cut(row, scores, is_listed) &= verify_ties(row, scores, is_listed);
}

// Like the kernels, this forces the lengths into their ranges.
Verdict verify_sequence(const Shape& shape, const TestCase& before, const TestCase& after, Coverage coverage,
                        int64_t sequence, std::vector<bool>& is_in_batch) {
  const int64_t tokens = before[kQ].extent(0);
  const auto start = [&](int64_t index) { return std::clamp<int64_t>(before[kQStarts].integer(index), 0, tokens); };
  const int64_t end = start(sequence + 1);
  const int64_t length =
      std::clamp<int64_t>(before[kKvLens].integer(sequence), 0, before[kBlockTable].extent(1) * shape.page);
  std::optional<Keys> keys;
  Verdict verdict;
  for (int64_t row = start(sequence); row < end; ++row) {
    is_in_batch[row] = true;
    const int64_t visible = std::max<int64_t>(length - (end - 1 - row), 0);
    const std::vector<double> listed = after[kIndices].row(row);
    verdict &= verify_form(row, listed, visible);
    if (!verdict.ok()) break;
    if (visible <= shape.top || !is_covered(coverage, row, tokens, 4.0 * shape.heads * shape.head_dim * length))
      continue;
    if (!keys) keys.emplace(shape, before, sequence, length);
    verdict &= verify_choice(row, listed, keys->scores(row, visible));
  }
  return verdict;
}

// Where a row's logits are, forced into the keys and the columns as the kernels do.
struct LogitsOfRow {
  LogitsOfRow() = default;
  LogitsOfRow(const Shape& shape, const TestCase& inputs, int64_t row) {
    const int64_t keys = (shape.has_table ? inputs[kBlockTable].extent(1) : inputs[kK].extent(0)) * shape.page;
    if (!shape.has_table) first = std::clamp<int64_t>(inputs[kKeyStarts].integer(row), 0, keys);
    if (shape.compact) key_of_column_0 = first;
    end = std::min({inputs[kKeyEnds].integer(row), keys, key_of_column_0 + inputs[kLogits].extent(1)});
  }

  int64_t first = 0, end = 0, key_of_column_0 = 0;
};

// With no `scores`, it checks only that the rest of the row is left alone.
Verdict verify_logits_row(const TestCase& before, const TestCase& after, int64_t row, const LogitsOfRow& range,
                          std::span<const Score> scores) {
  const std::vector<double> old = before[kLogits].row(row), logits = after[kLogits].row(row);
  double errors = 0, squares = 0;
  for (int64_t column = 0; column < std::ssize(logits); ++column) {
    const int64_t key = range.key_of_column_0 + column;
    const double logit = logits[column];
    if (key < range.first || key >= range.end) {
      if (logit == old[column] || (std::isnan(logit) && std::isnan(old[column]))) continue;
      return {.failure = fmt::format("row {} of logits was written at {}, outside its range", row, column)};
    }
    if (scores.empty()) continue;
    const auto [value, margin] = scores[key];
    if (!std::isfinite(value * value) && !std::isfinite(logit)) continue;
    if (!(std::abs(logit - value) <= margin)) {
      return {.failure = fmt::format("row {} of logits has {:.6g} at {}; expected {:.6g}", row, logit, column, value)};
    }
    errors += (logit - value) * (logit - value);
    squares += value * value;
  }
  Verdict verdict;
  if (squares > 0) verdict.error = std::sqrt(errors / squares);
  return verdict;
}

Verdict verify_logits(const Shape& shape, const TestCase& before, const TestCase& after, Coverage coverage) {
  const int64_t tokens = before[kQ].extent(0), sequences = shape.has_table ? before[kBlockTable].extent(0) : 1;
  const auto start = [&](int64_t index) {
    return shape.has_table ? std::clamp<int64_t>(before[kQStarts].integer(index), 0, tokens) : index * tokens;
  };
  std::vector<bool> is_in_batch(tokens);
  Verdict verdict;
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    int64_t length = 0;
    for (int64_t row = start(sequence); row < start(sequence + 1); ++row) {
      length = std::max(length, LogitsOfRow(shape, before, row).end);
    }
    const Keys keys(shape, before, sequence, length);
    for (int64_t row = start(sequence); row < start(sequence + 1) && verdict.ok(); ++row) {
      is_in_batch[row] = true;
      const LogitsOfRow range(shape, before, row);
      const bool is_scored =
          range.first < range.end && is_covered(coverage, row, tokens, 4.0 * shape.heads * shape.head_dim * length);
      verdict &=
          verify_logits_row(before, after, row, range, is_scored ? keys.scores(row, range.end) : std::vector<Score>{});
    }
  }
  for (int64_t row = 0; row < tokens && verdict.ok(); ++row) {
    if (!is_in_batch[row]) verdict &= verify_logits_row(before, after, row, {}, {});
  }
  return verdict;
}

}  // namespace

Verdict compare_with_reference(const Shape& shape, const TestCase& before, const TestCase& after, Coverage coverage) {
  if (shape.writes_logits()) return verify_logits(shape, before, after, coverage);
  std::vector<bool> is_in_batch(before[kQ].extent(0));
  Verdict verdict;
  for (int64_t sequence = 0; sequence < before[kKvLens].extent(0) && verdict.ok(); ++sequence) {
    verdict &= verify_sequence(shape, before, after, coverage, sequence, is_in_batch);
  }
  for (int64_t row = 0; row < std::ssize(is_in_batch) && verdict.ok(); ++row) {
    if (!is_in_batch[row] && after[kIndices].row(row) != before[kIndices].row(row)) {
      verdict &= wrong_row(row, "was written, but is in no sequence");
    }
  }
  return verdict;
}

}  // namespace tilewright::indexer
