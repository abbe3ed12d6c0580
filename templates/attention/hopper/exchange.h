#pragma once

#include "templates/attention/hopper/consumer.h"

namespace tw {

// Passes the softmax from the warpgroup that works it out to the one that has the other columns of V. Both have the
// same rows, so each thread reads just what its counterpart wrote.
template <class Spec>
class SoftmaxMailbox {
 public:
  TW_DEVICE void send(const Weights<Spec::kTileKeys>& weights) {
    ring_.producer_acquire();
    TW_UNROLL
    for (int i = 0; i < kOperands; ++i) store_aligned<16>(operand(i), weights.operands[i]);
    store_aligned<8>(pair(), pack<fp32, 2>(weights.corrections));
    ring_.producer_commit();
    ring_.advance();
  }

  TW_DEVICE void receive(Weights<Spec::kTileKeys>& weights) {
    ring_.consumer_wait();
    TW_UNROLL
    for (int i = 0; i < kOperands; ++i) weights.operands[i] = load_aligned<16>(operand(i));
    const Words<8> corrections = load_aligned<8>(pair());
    TW_UNROLL
    for (int i = 0; i < 2; ++i) weights.corrections[i] = element_of<fp32>(corrections, i);
    ring_.consumer_release();
    ring_.advance();
  }

  // The final state.
  TW_DEVICE void send(const OnlineSoftmax (&softmax)[2]) {
    const float state[4] = {softmax[0].level, softmax[0].sum, softmax[1].level, softmax[1].sum};
    ring_.producer_acquire();
    store_aligned<16>(operand(0), pack<fp32, 4>(state));
    ring_.producer_commit();
    ring_.advance();
  }

  TW_DEVICE void receive(OnlineSoftmax (&softmax)[2]) {
    ring_.consumer_wait();
    const Words<16> state = load_aligned<16>(operand(0));
    TW_UNROLL
    for (int i = 0; i < 2; ++i) softmax[i] = {element_of<fp32>(state, 2 * i), element_of<fp32>(state, 2 * i + 1)};
    ring_.consumer_release();
    ring_.advance();
  }

 private:
  static constexpr int kOffset = AttentionStages<Spec>::kLayout.mailbox_offset();
  static constexpr int kOperands = Weights<Spec::kTileKeys>::kOperands;

  static TW_DEVICE char* part(int index) { return shared_memory() + kOffset + index * kWarpgroupThreads * 16; }
  static TW_DEVICE char* operand(int index) { return part(index) + thread_index() % kWarpgroupThreads * 16; }
  static TW_DEVICE char* pair() { return part(kOperands) + thread_index() % kWarpgroupThreads * 8; }

  typename AttentionStages<Spec>::GroupRing ring_;
};

}  // namespace tw
