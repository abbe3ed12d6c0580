#pragma once

#include "templates/attention/matrix/wave_grid.h"
#include "templates/attention/query_tile.h"

namespace tw {

// A lane's share of the softmax of its wave's rows, and of their weighted sums of V.
template <class Spec>
class RowSums {
  using Grid = WaveGrid<Spec>;
  using Scores = typename Grid::Scores;
  using T = typename Spec::In;
  using Rule = ScoreRule<Spec>;

 public:
  template <class Tile>
  TW_DEVICE explicit RowSums(const Tile& tile) {
    for_each_row([&](int down, int i) { rules_[down][i] = tile.rule(Grid::first_row(down) + Mma::row(i)); });
  }

  // Where a score is just a multiple of its product, the exponent's FMA applies the scale. The largest product must
  // then be the largest score, so the queries take the scale's sign.
  TW_DEVICE bool wants_negated_queries() const { return Rule::kLinear && rules_[0][0].scale() < 0; }

  // Turns products into softmax weights, and corrects the sums so far.
  TW_DEVICE void weigh(Scores& scores, int first_key, bool on_edge) {
    if constexpr (!Rule::kLinear) {
      for_each_score(scores,
                     [&](const Rule& rule, float& value, int key) { value = rule.score(value, first_key + key); });
    }
    if (on_edge) {
      for_each_score(scores,
                     [&](const Rule& rule, float& value, int key) { value = rule.masked(value, first_key + key); });
    }
    const float scale = pending_scale();
    make_room(scores, scale);
    for_each_row([&](int down, int i) {
      OnlineSoftmax& softmax = softmax_[down][i];
      for_each_in_row(scores[down], i, [&](float& value, int) { value = softmax.add_scaled(value, scale); });
    });
  }

  template <class ValueTile>
  TW_DEVICE void add_values(const Scores& weights, const ValueTile& tile) {
    const typename Grid::template Parts<ValueTile, Mma::kStripBytes> parts{tile};
    TW_UNROLL
    for (int index = 0; index < Grid::kKeys; ++index) {
      Mma::Square left[kDown];
      TW_UNROLL
      for (int down = 0; down < kDown; ++down) left[down] = Mma::to_operand<T>(weights[down][index]);
      TW_UNROLL
      for (int strip = 0; strip < kStripsEach; ++strip) {
        if (!Grid::template has_part<kStrips>(strip)) continue;
        const Mma::Strip values = Mma::load_transposed(parts, Grid::first_key(index), strip);
        TW_UNROLL
        for (int s = 0; s < kSquares; ++s) {
          const Mma::Square right = Grid::widen(values.square[s / Grid::kWidened], s % Grid::kWidened);
          TW_UNROLL
          for (int down = 0; down < kDown; ++down)
            Mma::multiply<T>(sums_[down][strip * kSquares + s], left[down], right);
        }
      }
    }
  }

  // A mailbox has a word for each lane in turn, which keeps clear of bank conflicts.
  TW_DEVICE void send(float* mailbox) {
    for_each_row([&](int down, int i) {
      next_word(mailbox) = softmax_[down][i].level;
      next_word(mailbox) = softmax_[down][i].sum;
      for_each_in_row(sums_[down], i, [&](float value, int) { next_word(mailbox) = value; });
    });
  }

  TW_DEVICE void receive(float* mailbox) {
    for_each_row([&](int down, int i) {
      OnlineSoftmax& softmax = softmax_[down][i];
      const float level = next_word(mailbox);
      const float own = softmax.raise_to(level);
      const float other = softmax.weight(level);
      softmax.sum += other * next_word(mailbox);
      for_each_in_row(sums_[down], i, [&](float& value, int) { value = own * value + other * next_word(mailbox); });
    });
  }

  template <class Tile>
  TW_DEVICE void store(const Tile& tile) {
    for_each_row([&](int down, int i) {
      OnlineSoftmax& softmax = softmax_[down][i];
      softmax.sum = Mma::row_sum(softmax.sum);
      const int row = Grid::first_row(down) + Mma::row(i);
      if (row >= tile.rows()) return;
      const RowResult result = tile.finish(row, softmax, Grid::v_wave() == 0 && Mma::column(0) == 0);
      for_each_in_row(sums_[down], i, [&](float& value, int) { value *= result.factor; });
      if (tile.is_split()) {
        store_row<fp32, true>(result.values, down, i);
      } else if (reinterpret_cast<uint64>(result.values) % (kPiece<Out> * kSizeOf<Out>) == 0) {
        store_row<Out, true>(result.values, down, i);
      } else {
        store_row<Out, false>(result.values, down, i);
      }
    });
  }

 private:
  using Out = typename Spec::Out;
  static constexpr int kDown = Grid::kDown;
  static constexpr int kStrips = layout_of<Spec>().strips();
  static constexpr int kStripsEach = layout_of<Spec>().strips_each();
  // The sums of a strip are interleaved: column c of its square s is column c * kSquares + s of the strip.
  static constexpr int kSquares = Grid::kAcross / kStripsEach;
  // The adjacent columns that a lane writes at once.
  template <class Element>
  static constexpr int kPiece = min(kSquares * Mma::kRun, kChunkBytes / kSizeOf<Element>);

  template <class Visit>
  static TW_DEVICE void for_each_row(const Visit& visit) {
    TW_UNROLL
    for (int row = 0; row < kDown * Mma::kRows; ++row) visit(row / Mma::kRows, row % Mma::kRows);
  }

  template <class Visit>
  TW_DEVICE void for_each_score(Scores& scores, const Visit& visit) const {
    for_each_row([&](int down, int i) {
      for_each_in_row(scores[down], i, [&](float& value, int key) { visit(rules_[down][i], value, key); });
    });
  }

  // What `weigh` has yet to multiply by. Zero would turn a masked score into NaN.
  TW_DEVICE float pending_scale() const {
    const float scale = rules_[0][0].scale();
    return !Rule::kLinear ? 1.0F : scale == 0 ? 0x1p-126F : absolute(scale);
  }

  // After the first few tiles it is rare that a row's level must rise. One branch for all rows would let AMD's
  // compiler pair the sums of different ones, and then copy them apart at every step.
  TW_DEVICE void make_room(Scores& scores, float scale) {
    float highest[kDown][Mma::kRows];
    for_each_row([&](int down, int i) {
      float own = scores[down][0].at[i][0];
      for_each_in_row(scores[down], i, [&](float value, int) { own = float_max(own, value); });
      highest[down][i] = Mma::row_max(own) * scale;
    });
    for_each_row([&](int down, int i) {
      if (!softmax_[down][i].overflows(highest[down][i])) return;
      const float correction = softmax_[down][i].admit(highest[down][i]);
      for_each_in_row(sums_[down], i, [&](float& value, int) { value *= correction; });
    });
  }

  static TW_DEVICE float& next_word(float*& mailbox) {
    float& word = mailbox[lane_index()];
    mailbox += kWaveSize;
    return word;
  }

  template <class Element, bool Aligned>
  TW_DEVICE void store_row(char* row, int down, int i) const {
    constexpr int kStripColumns = kSquares * kFragment;
    constexpr int kCount = kPiece<Element>;
    // The rest of each address is a constant.
    const int own = Grid::v_wave() * kStripColumns + Mma::column(0) * kSquares;
    row += own * kSizeOf<Element>;
    TW_UNROLL
    for (int strip = 0; strip < kStripsEach; ++strip) {
      const bool whole = (strip + 1) * Spec::kWavesV * kStripColumns <= Spec::kVDim;
      TW_UNROLL
      for (int first = 0; first < Mma::kColumns * kSquares; first += kCount) {
        float values[kCount];
        TW_UNROLL
        for (int n = first; n < first + kCount; ++n) {
          values[n - first] = sums_[down][strip * kSquares + n % kSquares].at[i][n / kSquares];
        }
        const int column = strip * Spec::kWavesV * kStripColumns + first % kSquares +
                           (Mma::column(first / kSquares) - Mma::column(0)) * kSquares;
        store_piece<Element, Aligned && Spec::kVDim % kCount == 0>(row + column * kSizeOf<Element>, values,
                                                                   whole ? kCount : Spec::kVDim - own - column);
      }
    }
  }

  // Writes the first `count` values. If `AtOnce`, that is all or none.
  template <class Element, bool AtOnce, int Count>
  static TW_DEVICE void store_piece(char* to, const float (&values)[Count], int count) {
    constexpr int kSize = kSizeOf<Element>;
    Words<Count * kSize> words;
    TW_UNROLL
    for (int i = 0; i < words.kCount; ++i) {
      if constexpr (kSame<Element, fp32>) {
        words.word[i] = bits_of(values[i]);
      } else {
        words.word[i] = Mma::round_pair<Element>(values[2 * i], values[2 * i + 1]);
      }
    }
    if constexpr (AtOnce) {
      if (count > 0) store_aligned<Count * kSize>(to, words);
    } else {
      TW_UNROLL
      for (int i = 0; i < Count; ++i) {
        if (i < count) store_aligned<kSize>(to + i * kSize, {{words.word[i * kSize / 4] >> (i * kSize % 4 * 8)}});
      }
    }
  }

  Rule rules_[kDown][Mma::kRows];
  OnlineSoftmax softmax_[kDown][Mma::kRows];  // the levels agree across a row's lanes, but each sums only its own keys
  Mma::Accumulator sums_[kDown][Grid::kAcross] = {};
};

}  // namespace tw
