#include "text/answer_parser.h"

#include <algorithm>
#include <utility>

#include "text/literal_reader.h"

namespace tilewright {
namespace {

using text::kWhitespace;
constexpr size_t kNowhere = std::string_view::npos;

// Each reads a call from its start again, so these keep the work linear. Past the first, a call waits for the end of
// the answer. Past the second, the rest is content.
constexpr int kMaxAttempts = 32, kMaxFalseStarts = 32;

// Whether more text could make `text` start with `marker`.
bool is_start_of(std::string_view text, std::string_view marker) {
  return text.size() < marker.size() && marker.starts_with(text);
}

}  // namespace

bool opens_reasoning(std::string_view prompt, const ReasoningFormat& format) {
  return prompt.substr(0, prompt.find_last_not_of(kWhitespace) + 1).ends_with(format.open);
}

AnswerParser::AnswerParser(const AnswerSyntax& syntax)
    : syntax_(&syntax),
      state_(syntax.starts_in_reasoning ? State::reasoning : State::start),
      follows_marker_(syntax.starts_in_reasoning) {}

void AnswerParser::push(std::string_view text) {
  unread_ += text;
  read();
}

void AnswerParser::finish() {
  has_ended_ = true;
  read();
  if (!follows_marker_) (state_ == State::reasoning ? reasoning_ : content_) += gap_;
  gap_.clear();
}

size_t AnswerParser::bytes_held() const {
  return unread_.capacity() + gap_.capacity() + reasoning_.capacity() + content_.capacity() + call_bytes_;
}

void AnswerParser::read() {
  std::string_view rest = unread_;
  while (state_ == State::start ? read_start(rest) : state_ == State::call ? read_call(rest) : read_text(rest)) {
  }
  unread_.erase(0, unread_.size() - rest.size());
}

bool AnswerParser::read_start(std::string_view& rest) {
  const std::string_view text = rest.substr(std::min(rest.find_first_not_of(kWhitespace), rest.size()));
  const std::string_view reasoning = syntax_->reasoning != nullptr ? syntax_->reasoning->open : "";
  const bool may_call = syntax_->calls != nullptr && syntax_->calls->is_unmarked;
  // Whitespace waits in `rest`, since it may be part of a marker.
  constexpr size_t kMaxLeadingBytes = 64;
  if (rest.size() - text.size() > kMaxLeadingBytes) {
    state_ = State::content;
    return true;
  }
  if (!has_ended_ && ((text.empty() && may_call) || is_start_of(text, reasoning))) return false;
  if (!reasoning.empty() && reasoning_.empty() && text.starts_with(reasoning)) {
    rest = text.substr(reasoning.size());
    pass_marker(State::reasoning);
  } else {
    state_ = may_call && text.starts_with(syntax_->calls->opens.front()) ? State::call : State::content;
  }
  return true;
}

std::vector<std::string_view> AnswerParser::markers_ahead() const {
  if (state_ == State::reasoning) return {syntax_->reasoning->close};
  std::vector<std::string_view> markers;
  if (const ReasoningFormat* format = syntax_->reasoning)
    markers.assign(format->framing.begin(), format->framing.end());
  if (const CallFormat* format = syntax_->calls;
      format != nullptr && !format->is_unmarked && false_starts_ < kMaxFalseStarts) {
    markers.insert(markers.end(), format->opens.begin(), format->opens.end());
  }
  std::erase(markers, "");
  return markers;
}

bool AnswerParser::read_text(std::string_view& rest) {
  const std::vector<std::string_view> markers = markers_ahead();
  for (size_t at = 0; at < rest.size(); ++at) {
    const std::string_view text = rest.substr(at);
    for (const std::string_view marker : markers) {
      const bool is_whole = text.starts_with(marker);
      if (!is_whole && (has_ended_ || !is_start_of(text, marker))) continue;
      add_text(rest.substr(0, at));
      rest = text.substr(is_whole ? marker.size() : 0);
      if (!is_whole) return false;
      if (state_ == State::content && syntax_->calls != nullptr &&
          std::ranges::count(syntax_->calls->opens, marker) != 0) {
        call_opening_ = marker;
        state_ = State::call;
      } else {
        pass_marker(state_ == State::reasoning && !reasoning_.empty() ? State::start : State::content);
      }
      return true;
    }
  }
  add_text(std::exchange(rest, {}));
  return false;
}

bool AnswerParser::read_call(std::string_view& rest) {
  const CallFormat& format = *syntax_->calls;
  if (!has_ended_) {
    if (format.close.empty() || attempts_ >= kMaxAttempts) return false;
    const size_t from = searched_bytes_ - std::min(searched_bytes_, format.close.size() - 1);
    searched_bytes_ = rest.size();
    if (rest.find(format.close, from) == kNowhere) return false;
    ++attempts_;
  }
  CallBlock block = read_call_block(rest, format, syntax_->tools);
  if (block.may_go_on && !has_ended_) return false;
  searched_bytes_ = attempts_ = 0;
  state_ = State::content;
  if (block.calls.empty()) {
    ++false_starts_;
    add_text(call_opening_);
    return true;
  }
  rest.remove_prefix(block.bytes);
  pass_marker(State::content);
  for (ToolCall& call : block.calls) {
    call_bytes_ += 2 * sizeof(ToolCall) + call.name.capacity() + call.arguments.capacity();
    calls_.push_back(std::move(call));
  }
  return true;
}

void AnswerParser::add_text(std::string_view text) {
  std::string& part = state_ == State::reasoning ? reasoning_ : content_;
  if (follows_marker_ && part.empty()) text.remove_prefix(std::min(text.find_first_not_of(kWhitespace), text.size()));
  const size_t end = text.find_last_not_of(kWhitespace) + 1;
  if (end != 0) {
    part.append(std::exchange(gap_, {})).append(text.substr(0, end));
    follows_marker_ = false;
  }
  gap_ += text.substr(end);
}

void AnswerParser::pass_marker(State next) {
  gap_.clear();
  follows_marker_ = true;
  state_ = next;
}

}  // namespace tilewright
