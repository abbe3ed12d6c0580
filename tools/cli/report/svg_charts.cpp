#include "tools/cli/report/svg_charts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace tilewright::cli {
namespace {

// 1, 2 or 5 times a power of ten, so that about four steps cover the range.
double tick_step(double range) {
  const double power = std::pow(10, std::floor(std::log10(range / 4)));
  for (const double step : {power, 2 * power, 5 * power}) {
    if (range / step <= 5) return step;
  }
  return 10 * power;
}

std::string svg(double width, double height, std::string_view title, std::string_view shapes) {
  return fmt::format(R"(<svg viewBox="0 0 {:.0f} {:.0f}" role="img" aria-label="{}">{}</svg>)", width, height,
                     escape_html(title), shapes);
}

std::string line(std::string_view style, double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<line class="{}" x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", style, x1, y1, x2, y2);
}

std::string bar(std::string_view style, double x, double y, double width, double height) {
  return fmt::format(R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"/>)", style, x, y, width,
                     height);
}

// `y` is the middle of the text.
std::string label(std::string_view anchor, double x, double y, std::string_view text) {
  return fmt::format(R"(<text text-anchor="{}" x="{:.1f}" y="{:.1f}" dy=".35em">{}</text>)", anchor, x, y,
                     escape_html(text));
}

std::string with_tooltip(std::string_view tooltip, std::string_view shapes) {
  return fmt::format("<g><title>{}</title>{}</g>", escape_html(tooltip), shapes);
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    const bool is_markup = std::string_view("&<>\"'").find(character) != std::string_view::npos;
    escaped += is_markup ? fmt::format("&#{};", static_cast<int>(character)) : std::string(1, character);
  }
  return escaped;
}

std::string ratio_chart(const std::vector<RatioBar>& bars, std::string_view title) {
  constexpr double kWidth = 1040, kLeft = 48, kTop = 10, kPlotHeight = 170, kWidestSlot = 48;
  double low = 1;
  double high = 1.1;
  for (const RatioBar& each : bars) {
    low = std::min(low, each.ratio);
    high = std::max(high, each.ratio);
  }
  const double step = tick_step(high - low);
  const int first_tick = static_cast<int>(std::floor((low - 1) / step));
  const int last_tick = static_cast<int>(std::ceil((high - 1) / step - 1e-9));
  const auto y_of = [&](double ratio) {
    return kTop + kPlotHeight * (last_tick - (ratio - 1) / step) / (last_tick - first_tick);
  };

  std::string shapes;
  for (int tick = first_tick; tick <= last_tick; ++tick) {
    const double ratio = 1 + tick * step;
    shapes += line("grid", kLeft, y_of(ratio), kWidth, y_of(ratio));
    shapes += label("end", kLeft - 6, y_of(ratio), fmt::format("{:.2f}x", ratio));
  }
  const double slot = std::min((kWidth - kLeft) / bars.size(), kWidestSlot);
  for (size_t i = 0; i < bars.size(); ++i) {
    const double ratio = bars[i].ratio;
    // A ratio of 1 still shows.
    const double height = std::max(std::abs(y_of(ratio) - y_of(1)), 2.0);
    shapes += with_tooltip(bars[i].tooltip, bar(ratio > 1 ? "after" : "before", kLeft + (i + 0.1) * slot,
                                                ratio < 1 ? y_of(1) : y_of(1) - height, 0.8 * slot, height));
  }
  return svg(kWidth, 2 * kTop + kPlotHeight, title, shapes);
}

std::string fraction_chart(const std::vector<BarPair>& rows, std::string_view title) {
  constexpr double kWidth = 480, kLeft = 48, kPlotWidth = 376, kRowHeight = 22, kBarHeight = 7, kAxisHeight = 20;
  constexpr int kSteps = 5;
  const double bottom = kRowHeight * rows.size();

  std::string shapes;
  for (int tick = 0; tick <= kSteps; ++tick) {
    const double x = kLeft + kPlotWidth * tick / kSteps;
    shapes += line("grid", x, 0, x, bottom);
    shapes += label("middle", x, bottom + kAxisHeight / 2, fmt::format("{}%", 100 * tick / kSteps));
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    const BarPair& row = rows[i];
    const double middle = (i + 0.5) * kRowHeight;
    shapes +=
        with_tooltip(row.tooltip, label("end", kLeft - 8, middle, row.label) +
                                      bar("before", kLeft, middle - kBarHeight, row.before * kPlotWidth, kBarHeight) +
                                      bar("after", kLeft, middle, row.after * kPlotWidth, kBarHeight) +
                                      label("end", kWidth, middle, row.note));
  }
  shapes += line("limit", kLeft + kPlotWidth, 0, kLeft + kPlotWidth, bottom);
  return svg(kWidth, bottom + kAxisHeight, title, shapes);
}

}  // namespace tilewright::cli
