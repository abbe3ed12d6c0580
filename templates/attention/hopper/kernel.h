#pragma once

#include "templates/attention/hopper/consumer.h"
#include "templates/attention/hopper/exchange.h"
#include "templates/attention/hopper/producer.h"
#include "templates/pipeline/warp_specialization.h"

namespace tw {

// Prefill and decode attention on wgmma. One warpgroup copies, and one or two compute. Two either have 64 rows each;
// or, where V is as wide as in MLA, half of its columns each, and then only the first works out scores.
template <class Spec>
class AttentionHopper {
 public:
  using Args = HopperAttentionArgs;
  static constexpr bool kCallsPdlWait = true;

  static TW_DEVICE void run(const Args& args) {
    constexpr int kCopyRegisters = 56;
    AttentionCopier<Spec>::prefetch(args);
    run_warp_specialized<kCopyRegisters>([] { Stages::init_barriers(); },
                                         [&](int wave) { AttentionCopier<Spec>::run(args, wave); },
                                         [&](int group) {
                                           AttentionHopper self(group);
                                           if (kPartsColumns && group != 0) {
                                             Stages::for_each_tile(args, [&](const Tile& tile) { self.follow(tile); });
                                           } else {
                                             Stages::for_each_tile(args, [&](const Tile& tile) { self.attend(tile); });
                                           }
                                         });
  }

 private:
  using Stages = AttentionStages<Spec>;
  using Tile = typename Stages::Tile;
  using Scores = GroupScores<Spec>;
  using Output = GroupOutput<Spec>;
  using Softmax = OnlineSoftmax[2];
  static constexpr bool kPartsColumns = Stages::kLayout.column_groups() > 1;

  TW_DEVICE explicit AttentionHopper(int group) : group_(group) {}

  TW_DEVICE void attend(const Tile& tile) {
    const int first_row = kPartsColumns ? 0 : group_ * kWarpgroupRows;
    Output output(0);
    Softmax softmax;
    if (tile.steps() > 0) {
      Scores scores(tile, first_row);
      queries_.consumer_wait();
      if constexpr (Spec::kOverlap == kNoOverlap) {
        run_steps(tile, scores, softmax, output);
      } else {
        run_overlapped_steps(tile, scores, softmax, output);
      }
      queries_.advance();
    }
    if constexpr (kPartsColumns) mailbox_.send(softmax);
    output.store(tile, first_row, softmax);
  }

  TW_DEVICE void run_steps(const Tile& tile, Scores& scores, Softmax& softmax, Output& output) {
    for (int step = 0; step < tile.steps(); ++step) {
      start_scores(scores);
      finish_scores<0>(tile, step);
      scores.weigh(step, softmax);
      scores.round_into(weights_);
      if constexpr (kPartsColumns) mailbox_.send(weights_);
      add_values(output);
    }
  }

  TW_DEVICE void run_overlapped_steps(const Tile& tile, Scores& scores, Softmax& softmax, Output& output) {
    start_scores(scores);
    finish_scores<0>(tile, 0);
    scores.weigh(0, softmax);
    scores.round_into(weights_);
    values_.consumer_wait();
    for (int step = 1; step < tile.steps(); ++step) {
      take_turn();
      start_scores(scores);
      output.start_product(weights_, values_.stage());
      pass_turn();
      finish_scores<1>(tile, step);
      scores.weigh(step, softmax);
      // Here, this wait's branch also keeps ptxas from moving the wait for the product ahead of the softmax.
      values_.next().consumer_wait();
      finish_values(output);
      scores.round_into(weights_);
      output.correct(weights_);
    }
    output.start_product(weights_, values_.stage());
    finish_values(output);
  }

  // The warpgroup with the second half of the columns.
  TW_DEVICE void follow(const Tile& tile) {
    Output output(1);
    for (int step = 0; step < tile.steps(); ++step) {
      mailbox_.receive(weights_);
      add_values(output);
    }
    Softmax softmax;
    mailbox_.receive(softmax);
    output.store(tile, 0, softmax);
  }

  TW_DEVICE void start_scores(Scores& scores) const {
    keys_.consumer_wait();
    scores.start_product(keys_.stage());
  }

  template <int LaterProducts>
  TW_DEVICE void finish_scores(const Tile& tile, int step) {
    wgmma_wait<LaterProducts>();
    if constexpr (!Spec::kVInK) keys_.consumer_release();
    keys_.advance();
    if (step == tile.steps() - 1) queries_.consumer_release();
  }

  TW_DEVICE void add_values(Output& output) {
    output.correct(weights_);
    values_.consumer_wait();
    output.start_product(weights_, values_.stage());
    finish_values(output);
  }

  TW_DEVICE void finish_values(Output& output) {
    output.finish_product(weights_);
    values_.consumer_release();
    values_.advance();
  }

  // The turn is a slot, which the first warpgroup fills and the second frees. One is then in its softmax while the
  // other's products run.
  TW_DEVICE void take_turn() const {
    if constexpr (Spec::kOverlap == kOverlapInTurns) group_ == 0 ? turn_.producer_acquire() : turn_.consumer_wait();
  }
  TW_DEVICE void pass_turn() {
    if constexpr (Spec::kOverlap == kOverlapInTurns) {
      group_ == 0 ? turn_.producer_commit() : turn_.consumer_release();
      turn_.advance();
    }
  }

  int group_;
  typename Stages::QueryRing queries_;
  typename Stages::KeyRing keys_;
  typename Stages::ValueRing values_;
  typename Stages::GroupRing turn_;
  SoftmaxMailbox<Spec> mailbox_;
  Weights<Spec::kTileKeys> weights_{};
};

}  // namespace tw
