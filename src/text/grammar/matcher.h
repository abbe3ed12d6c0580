#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "text/grammar/recognizer.h"
#include "text/grammar/vocabulary.h"

namespace tilewright::grammar {

// Follows one answer through its grammar, a token at a time.
class Matcher {
 public:
  // `vocabulary` must outlive it.
  Matcher(std::shared_ptr<const Grammar> grammar, const Vocabulary& vocabulary);

  // Sets the bits of the tokens that may come next, and clears the others.
  //
  // Its work has an allowance, since other requests wait for it. A grammar that has used that up is offered only the
  // tokens of one byte for a while. They can spell the same answers.
  void fill_mask(Mask mask);
  // Returns false, and changes nothing, if the token may not come next.
  bool accept(TokenId id);

 private:
  using Position = Recognizer::Position;

  // Returns how many nodes it visited, or kNone if it gave up when the recognizer's work passed `most_work`.
  int64_t walk(const Trie& trie, Mask mask, int64_t most_work);
  // Empty unless it is one of the grammar's marker tokens, and may come next.
  std::string marker_text(TokenId id) const;
  void forget_if_large();

  std::shared_ptr<const Grammar> grammar_;
  const Vocabulary& vocabulary_;
  Recognizer recognizer_;
  Position position_ = Recognizer::kStart;
  std::map<Position, std::vector<uint32_t>> costly_masks_;
  int64_t allowance_;
  size_t bytes_kept_ = 0;  // by the recognizer, when it last forgot
};

}  // namespace tilewright::grammar
