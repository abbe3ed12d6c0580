#include "text/grammar/matcher.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

namespace tilewright::grammar {
namespace {

// In the recognizer's units of work, of a few nanoseconds each.
constexpr int64_t kLargestAllowance = 1'000'000, kAllowancePerToken = 150'000;
// A mask that took more nodes than this is kept.
constexpr int64_t kCheapWalk = 1000;
constexpr size_t kMaxKeptMasks = 16;
constexpr size_t kMaxBytesHeld = size_t{4} << 20;

}  // namespace

Matcher::Matcher(std::shared_ptr<const Grammar> grammar, const Vocabulary& vocabulary)
    : grammar_(std::move(grammar)), vocabulary_(vocabulary), recognizer_(*grammar_), allowance_(kLargestAllowance) {}

int64_t Matcher::walk(const Trie& trie, Mask mask, int64_t most_work) {
  std::array<Position, Vocabulary::kLongestToken + 1> path;
  path[0] = position_;
  int64_t visited = 0;
  for (size_t at = 0; at < trie.nodes.size(); ++visited) {
    if (recognizer_.work() > most_work) return kNone;
    const Trie::Node& node = trie.nodes[at];
    const Position next = recognizer_.next(path[node.depth], node.byte);
    if (next == kNone) {
      at = node.next;
      continue;
    }
    if (node.token >= 0) allow(mask, node.token);
    path[node.depth + 1] = next;
    ++at;
  }
  return visited;
}

void Matcher::fill_mask(Mask mask) {
  allowance_ = std::min(allowance_ + kAllowancePerToken, kLargestAllowance);
  if (const auto kept = costly_masks_.find(position_); kept != costly_masks_.end()) {
    std::ranges::copy(kept->second, mask.begin());
    return;
  }
  const int64_t work_before = recognizer_.work();
  const std::optional<int32_t> room = recognizer_.room_in_string(position_, Vocabulary::kLongestPlainToken);
  std::ranges::copy(vocabulary_.plain(room.value_or(0)), mask.begin());
  const int64_t visited = walk(room ? vocabulary_.not_plain() : vocabulary_.all(), mask, work_before + allowance_);
  if (visited == kNone) {
    // What it found so far would favour the tokens that sort first.
    std::ranges::fill(mask, 0);
    walk(vocabulary_.single_bytes(), mask, std::numeric_limits<int64_t>::max());
  }
  for (const TokenId id : grammar_->marker_tokens) {
    if (!marker_text(id).empty()) allow(mask, id);
  }
  if (recognizer_.can_end(position_)) {
    for (const TokenId id : vocabulary_.eos_tokens()) allow(mask, id);
  }
  allowance_ -= recognizer_.work() - work_before;
  if (visited > kCheapWalk) {
    if (costly_masks_.size() == kMaxKeptMasks) costly_masks_.clear();
    costly_masks_.try_emplace(position_, mask.begin(), mask.end());
  }
  forget_if_large();
}

std::string Matcher::marker_text(TokenId id) const {
  const bool is_marker = std::ranges::count(grammar_->marker_tokens, id) != 0;
  if (!is_marker || id >= vocabulary_.size() || vocabulary_.is_eos(id)) return "";
  std::string bytes = vocabulary_.tokenizer().bytes_of(id);
  return recognizer_.frame_takes(position_, bytes) ? bytes : "";
}

bool Matcher::accept(TokenId id) {
  if (vocabulary_.is_eos(id)) return recognizer_.can_end(position_);
  std::string bytes = vocabulary_.text_of(id);
  if (bytes.empty()) bytes = marker_text(id);
  Position position = bytes.empty() ? kNone : position_;
  for (const unsigned char byte : bytes) {
    if (position != kNone) position = recognizer_.next(position, byte);
  }
  if (position != kNone) position_ = position;
  return position != kNone;
}

void Matcher::forget_if_large() {
  if (recognizer_.bytes_held() < kMaxBytesHeld + 2 * bytes_kept_) return;
  position_ = recognizer_.keep_only(position_);
  bytes_kept_ = recognizer_.bytes_held();
  costly_masks_.clear();
}

}  // namespace tilewright::grammar
