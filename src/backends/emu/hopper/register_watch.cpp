#include "backends/emu/hopper/register_watch.h"

#include <cstring>

#include "backends/emu/fibers.h"
#include "backends/emu/hopper/clocks.h"

namespace tilewright::emu {
namespace {

// A signalling NaN, which any arithmetic changes.
constexpr uint32_t kPoison = 0x7fa0dead;

}  // namespace

std::span<RegisterWatch::Word> RegisterWatch::registers_at(const void* start, size_t bytes) {
  if (!Fibers::is_local(start)) fault("gives wgmma or pin_registers registers that are not the thread's own locals");
  return words_of(start, bytes);
}

void RegisterWatch::release(Word& word, bool writes) const {
  const bool is_accumulator = word.role != kOperand;
  if (word.group > done_) {
    if (!is_accumulator && !writes) return;
    fault("{} {} of a wgmma before it has waited for its group", writes ? "writes" : "reads",
          is_accumulator ? "the accumulator" : "the A registers");
  }
  if (is_accumulator && !writes) fault("reads the accumulator of a wgmma with no pin_registers since the wait");
  word.role = kFree;
}

void RegisterWatch::hide(float* acc, int count) {
  hidden_.resize(words_.size());
  for (float& sum : std::span(acc, count)) {
    std::memcpy(&hidden_[words_of(&sum, sizeof sum).data() - words_.data()], &sum, sizeof sum);
    std::memcpy(&sum, &kPoison, sizeof sum);
  }
}

void RegisterWatch::reveal(void* start, size_t bytes, int32_t last_group) {
  if (hidden_.empty()) return;
  for (float& sum : std::span(static_cast<float*>(start), bytes / sizeof(float))) {
    const Word& word = registers_at(&sum, sizeof sum).front();
    const size_t index = &word - words_.data();
    uint32_t bits = 0;
    std::memcpy(&bits, &sum, sizeof sum);
    if (bits == kPoison && word.group <= last_group && index < hidden_.size())
      std::memcpy(&sum, &hidden_[index], sizeof sum);
  }
}

void RegisterWatch::pin(void* start, size_t bytes) {
  reveal(start, bytes, done_);
  for (Word& word : registers_at(start, bytes)) {
    if (word.group <= done_) word.role = kFree;
  }
}

void RegisterWatch::lend_accumulator(float* acc, int count, int32_t group) {
  reveal(acc, count * sizeof(float), kNever);
  for (Word& word : registers_at(acc, count * sizeof(float))) {
    if (word.touched == fences_) fault("starts a wgmma with no wgmma_fence since its accumulator was last used");
    if (word.role != kFree && word.role != count && word.group > done_) {
      fault("starts a wgmma on registers that one of another shape is still using");
    }
    word.role = static_cast<int16_t>(count);
    word.group = group;
  }
}

void RegisterWatch::lend_operand(const void* words, int32_t group) {
  for (Word& word : registers_at(words, sizeof(Quad))) {
    if (word.touched == fences_ && word.written) {
      fault("starts a wgmma with no wgmma_fence since its A registers were written");
    }
    if (word.role != kFree) release(word, false);
    word.role = kOperand;
    word.group = group;
  }
}

}  // namespace tilewright::emu
