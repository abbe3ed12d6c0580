#pragma once

#include "templates/arch/cuda/wgmma_tiles.h"
#include "templates/attention/hopper/pipeline.h"

namespace tw {

// A thread's share of one tile's softmax weights, and what its rows' earlier sums must be multiplied by.
template <int Keys>
struct Weights {
  static constexpr int kOperandKeys = 16;
  static constexpr int kOperands = Keys / kOperandKeys;

  Words<16> operands[kOperands];
  float corrections[2];
};

// A warpgroup's 64 rows of scores, for one tile of keys at a time.
template <class Spec>
class GroupScores {
  using Stages = AttentionStages<Spec>;
  using Sum = WgmmaAccumulator<Spec::kTileKeys>;

 public:
  TW_DEVICE GroupScores(const typename Stages::Tile& tile, int first_row) : tile_(tile), first_row_(first_row) {
    TW_UNROLL
    for (int i = 0; i < Sum::kRows; ++i) rules_[i] = tile.rule(first_row + Sum::row(i));
  }

  // Starts the product of the queries and the keys in `slot`, as a group of its own.
  TW_DEVICE void start_product(int slot) {
    const auto queries = k_major(Stages::queries().from_row(first_row_));
    const auto keys = k_major(Stages::keys(slot));
    pin_registers(scores_.values);
    wgmma_fence();
    start_wgmma<Spec::kHeadDim * kSizeOf<typename Spec::In>>(scores_, queries, keys, 0, false);
    wgmma_commit();
  }

  // Turns the finished product into softmax weights.
  TW_DEVICE void weigh(int step, OnlineSoftmax (&softmax)[2]) {
    pin_registers(scores_.values);
    const int first_key = tile_.first_key(step);
    // Where the largest product is the largest score, the exponent's FMA applies the scale.
    const bool scales_late = ScoreRule<Spec>::kLinear && rules_[0].scale() > 0;
    const float scale = scales_late ? rules_[0].scale() : 1.0F;
    if (!scales_late) {
      for_each_score([&](int i, float& value, int key) { value = rules_[i].score(value, first_key + key); });
    }
    if (tile_.on_edge(step)) {
      for_each_score([&](int i, float& value, int key) { value = rules_[i].masked(value, first_key + key); });
    }
    float highest[Sum::kRows] = {-infinity(), -infinity()};
    for_each_score([&](int i, float value, int) { highest[i] = float_max(highest[i], value); });
    TW_UNROLL
    for (int i = 0; i < Sum::kRows; ++i) {
      const float score = Sum::row_max(highest[i]) * scale;
      corrections_[i] = softmax[i].overflows(score) ? softmax[i].admit(score) : 1.0F;
    }
    for_each_score([&](int i, float& value, int) { value = softmax[i].add_scaled(value, scale); });
    pin_registers(scores_.values);
  }

  TW_DEVICE void round_into(Weights<Spec::kTileKeys>& weights) const {
    TW_UNROLL
    for (int i = 0; i < weights.kOperands; ++i) weights.operands[i] = scores_.template to_operand<typename Spec::In>(i);
    TW_UNROLL
    for (int i = 0; i < Sum::kRows; ++i) weights.corrections[i] = corrections_[i];
  }

 private:
  template <class Visit>
  TW_DEVICE void for_each_score(const Visit& visit) {
    TW_UNROLL
    for (int i = 0; i < Sum::kRows; ++i)
      scores_.for_each_in_row(i, [&](float& value, int key) { visit(i, value, key); });
  }

  const typename Stages::Tile& tile_;
  int first_row_;
  ScoreRule<Spec> rules_[Sum::kRows];
  Sum scores_;
  float corrections_[Sum::kRows] = {};
};

// A warpgroup's sums of weighted values: 64 rows, and its share of the columns.
template <class Spec>
class GroupOutput {
  using Stages = AttentionStages<Spec>;
  static constexpr int kPanels = Stages::kLayout.group_panels();
  static constexpr int kColumns = kPanels * HopperAttentionLayout::kPanelColumns;
  using Sum = WgmmaAccumulator<kColumns>;

 public:
  TW_DEVICE explicit GroupOutput(int column_group) : column_group_(column_group) {}

  TW_DEVICE void correct(const Weights<Spec::kTileKeys>& weights) {
    // After the first few tiles, a row's level seldom has to rise.
    if (weights.corrections[0] == 1 && weights.corrections[1] == 1) return;
    TW_UNROLL
    for (int i = 0; i < Sum::kRows; ++i) scale_row(i, weights.corrections[i]);
  }

  // Starts to add the weighted values in `slot`, as a group of its own.
  TW_DEVICE void start_product(Weights<Spec::kTileKeys>& weights, int slot) {
    const auto values = mn_major(Stages::values(slot).from_panel(column_group_ * kPanels));
    pin(weights);
    wgmma_fence();
    start_wgmma(sums_, weights.operands, values);
    wgmma_commit();
  }

  TW_DEVICE void finish_product(Weights<Spec::kTileKeys>& weights) {
    wgmma_wait<0>();
    pin(weights);
  }

  // Each lane's softmax holds the sum over its own keys.
  TW_DEVICE void store(const typename Stages::Tile& tile, int first_row, const OnlineSoftmax (&softmax)[2]) {
    TW_UNROLL
    for (int i = 0; i < Sum::kRows; ++i) {
      const OnlineSoftmax whole{softmax[i].level, Sum::row_sum(softmax[i].sum)};
      const int row = first_row + Sum::row(i);
      const bool writes_lse = column_group_ == 0 && Sum::column(0) == 0;
      const RowResult result = row < tile.rows() ? tile.finish(row, whole, writes_lse) : RowResult{};
      scale_row(i, result.factor);
      tile.is_split() ? store_row<fp32>(i, result.values) : store_row<typename Spec::Out>(i, result.values);
    }
  }

 private:
  TW_DEVICE void pin(Weights<Spec::kTileKeys>& weights) {
    pin_registers(sums_.values);
    TW_UNROLL
    for (Words<16>& operand : weights.operands) pin_registers(operand);
  }

  TW_DEVICE void scale_row(int i, float factor) {
    sums_.for_each_in_row(i, [&](float& value, int) { value *= factor; });
  }

  template <class Out>
  TW_DEVICE void store_row(int i, char* row) const {
    const int first = column_group_ * kColumns;
    sums_.template store_row<Out>(i, row + first * kSizeOf<Out>, row == nullptr ? 0 : Spec::kVDim - first);
  }

  int column_group_;
  Sum sums_;
};

}  // namespace tw
