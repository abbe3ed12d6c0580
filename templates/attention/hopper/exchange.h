#pragma once

#include "templates/attention/hopper/accumulators.h"
#include "templates/attention/hopper/pipeline.h"

namespace tw::attention {

// Passes P from the consumer that computes it to the one that has the other columns of O. Both have the
// same rows, so each thread reads just what its counterpart wrote.
template <class Spec>
class SoftmaxExchange {
 public:
  TW_DEVICE void send(const Probabilities<Spec>& p) {
    pipeline_.producer_acquire();
    TW_UNROLL
    for (int i = 0; i < kOperands; ++i) store_aligned<16>(operand(i), p.operands[i]);
    store_aligned<8>(pair(), pack<fp32, 2>(p.rescales));
    pipeline_.producer_commit();
    pipeline_.advance();
  }

  TW_DEVICE void receive(Probabilities<Spec>& p) {
    pipeline_.consumer_wait();
    TW_UNROLL
    for (int i = 0; i < kOperands; ++i) p.operands[i] = load_aligned<16>(operand(i));
    const Words<8> rescales = load_aligned<8>(pair());
    TW_UNROLL
    for (int i = 0; i < 2; ++i) p.rescales[i] = element_of<fp32>(rescales, i);
    pipeline_.consumer_release();
    pipeline_.advance();
  }

  // The final state.
  TW_DEVICE void send(const RowSoftmax (&softmax)[2]) {
    const float state[4] = {softmax[0].running_max, softmax[0].sum, softmax[1].running_max, softmax[1].sum};
    pipeline_.producer_acquire();
    store_aligned<16>(operand(0), pack<fp32, 4>(state));
    pipeline_.producer_commit();
    pipeline_.advance();
  }

  TW_DEVICE void receive(RowSoftmax (&softmax)[2]) {
    pipeline_.consumer_wait();
    const Words<16> state = load_aligned<16>(operand(0));
    TW_UNROLL
    for (int i = 0; i < 2; ++i) softmax[i] = {element_of<fp32>(state, 2 * i), element_of<fp32>(state, 2 * i + 1)};
    pipeline_.consumer_release();
    pipeline_.advance();
  }

 private:
  static constexpr int kOffset = Spec::kLayout.exchange_offset();
  static constexpr int kOperands = Probabilities<Spec>::kOperands;

  static TW_DEVICE char* part(int index) { return shared_memory() + kOffset + index * kWarpgroupThreads * 16; }
  static TW_DEVICE char* operand(int index) { return part(index) + thread_index() % kWarpgroupThreads * 16; }
  static TW_DEVICE char* pair() { return part(kOperands) + thread_index() % kWarpgroupThreads * 8; }

  typename SharedStorage<Spec>::ConsumerPipeline pipeline_;
};

}  // namespace tw::attention
