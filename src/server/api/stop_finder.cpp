#include "server/api/stop_finder.h"

#include <algorithm>
#include <utility>

namespace tilewright::server {
namespace {

// Where the longest end of `text` begins that a stop string starts with.
size_t start_of_possible_stop(std::string_view text, std::span<const std::string> stops) {
  for (size_t start = 0; start < text.size(); ++start) {
    const auto continues = [&](const std::string& stop) { return stop.starts_with(text.substr(start)); };
    if (std::ranges::any_of(stops, continues)) return start;
  }
  return text.size();
}

}  // namespace

std::string StopFinder::push(std::string_view piece) {
  if (found_) return "";
  held_ += piece;
  std::pair end_and_start{std::string::npos, std::string::npos};
  for (const std::string& stop : stops_) {
    const size_t start = held_.find(stop);
    if (start != std::string::npos) end_and_start = std::min(end_and_start, {start + stop.size(), start});
  }
  if (const auto [end, start] = end_and_start; end != std::string::npos) {
    found_ = held_.substr(start, end - start);
    return finish().substr(0, keeps_stop_ ? end : start);
  }
  std::string released = held_.substr(0, start_of_possible_stop(held_, stops_));
  held_.erase(0, released.size());
  return released;
}

std::string StopFinder::finish() { return std::exchange(held_, {}); }

}  // namespace tilewright::server
