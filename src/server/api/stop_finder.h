#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tilewright::server {

// Passes a text on, piece by piece, up to its first stop string. That is the one that ends first, or the longest of
// those, so the result doesn't depend on where the pieces are cut.
class StopFinder {
 public:
  // `stops` must outlive this, and none is empty.
  StopFinder(std::span<const std::string> stops, bool keeps_stop) : stops_(stops), keeps_stop_(keeps_stop) {}

  // The text that can no longer be part of a stop string. Whole UTF-8 in gives whole UTF-8 out.
  std::string push(std::string_view piece);
  // What was held back for a stop string that never came.
  std::string finish();
  // Once there is one, no more text is passed on.
  const std::optional<std::string>& found() const { return found_; }

 private:
  std::span<const std::string> stops_;
  bool keeps_stop_;
  std::string held_;
  std::optional<std::string> found_;
};

}  // namespace tilewright::server
