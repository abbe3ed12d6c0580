#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/emu/fault.h"

namespace tilewright::emu {

// Holds one thread to wgmma's rules for registers, which here are locals on its stack. Its methods throw Fault.
class RegisterWatch {
 public:
  void begin(const char* stack_top) {
    top_ = stack_top;
    fences_ = 0;
    done_ = 0;
    words_.clear();
    hidden_.clear();
  }

  void fence() { ++fences_; }
  // The thread has waited for this many groups.
  void finish_groups(int32_t count) { done_ = count; }

  // By ordinary code.
  void touch(const void* start, size_t bytes, bool writes) {
    for (Word& word : words_of(start, bytes)) {
      if (word.role != kFree) release(word, writes);
      word.written = writes || (word.written && word.touched == fences_);
      word.touched = fences_;
    }
  }

  void pin(void* start, size_t bytes);
  // To a wgmma of `group`.
  void lend_accumulator(float* acc, int count, int32_t group);
  void lend_operand(const void* words, int32_t group);

  // Where touches go unreported, this makes an early use give NaN. The values come back when pinned or lent.
  void hide(float* acc, int count);

 private:
  // Any other role is the size of the accumulator that the word belongs to.
  static constexpr int16_t kFree = 0;
  static constexpr int16_t kOperand = -1;

  struct Word {
    uint32_t touched = 0;  // the count of fences at the last touch
    int32_t group = 0;
    int16_t role = kFree;
    bool written = false;  // by any touch since that fence
  };

  // The stack grows down, so they come in reverse.
  std::span<Word> words_of(const void* start, size_t bytes) {
    const size_t depth = top_ - static_cast<const char*>(start);
    const size_t end = (depth + 3) / 4;
    if (end > words_.size()) words_.resize(end);
    return {words_.data() + (bytes < depth ? (depth - bytes) / 4 : 0), words_.data() + end};
  }

  std::span<Word> registers_at(const void* start, size_t bytes);
  void reveal(void* start, size_t bytes, int32_t last_group);
  void release(Word& word, bool writes) const;

  const char* top_ = nullptr;
  uint32_t fences_ = 0;
  int32_t done_ = 0;
  std::vector<Word> words_;
  std::vector<uint32_t> hidden_;  // as words_
};

}  // namespace tilewright::emu
