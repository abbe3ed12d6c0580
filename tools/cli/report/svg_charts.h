#pragma once

#include <string>
#include <string_view>
#include <vector>

// Charts for a web page. Their colours come from its style sheet, by the classes `before`, `after`, `grid` and `limit`.
namespace tilewright::cli {

// Makes any text safe inside an element, or inside an attribute's quotes.
std::string escape_html(std::string_view text);

struct RatioBar {
  double ratio;
  std::string tooltip;
};

// Columns that rise from 1, or hang from it.
std::string ratio_chart(const std::vector<RatioBar>& bars, std::string_view title);

struct BarPair {
  std::string label;
  double before;
  double after;
  std::string note;
  std::string tooltip;
};

// Rows of two bars each, as fractions of a limit that is marked at 1.
std::string fraction_chart(const std::vector<BarPair>& rows, std::string_view title);

}  // namespace tilewright::cli
