#include "tools/cli/report/tune_report.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "support/files.h"
#include "tools/cli/report/html.h"
#include "tools/cli/report/output.h"
#include "tools/cli/report/shape_title.h"
#include "tools/cli/report/tune_gain_section.h"
#include "tools/cli/report/tune_results.h"

namespace tilewright::cli {
namespace {

using tuner::Outcome;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2129; --faint: #5b6673; --rule: #dfe3e8;
  --before: #aeb6c0; --after: #1f6fd0; }
@media (prefers-color-scheme: dark) { :root { --page: #14181d; --card: #1d232a; --ink: #e7ebef; --faint: #9aa5b1;
  --rule: #333c46; --before: #616c79; --after: #5aa2f5; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page); max-width: 1080px;
  margin: 0 auto; padding: 24px 20px 48px; }
h1 { font-size: 26px; margin: 0; overflow-wrap: anywhere; } h2 { font-size: 19px; margin: 32px 0 0; }
p { color: var(--faint); margin: 4px 0 12px; overflow-wrap: anywhere; }
code { font: 12.5px/1.4 ui-monospace, monospace; overflow-wrap: anywhere; }
figure, dl > div, .sheet { background: var(--card); border: 1px solid var(--rule); border-radius: 8px; margin: 0;
  padding: 12px 16px; }
dl, .shapes { display: grid; gap: 12px; }
dl { grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); }
dt { color: var(--faint); font-size: 13px; } dd { font-size: 26px; font-weight: 600; margin: 0; }
.shapes { grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); }
figcaption { margin-bottom: 8px; overflow-wrap: anywhere; } figure, .key { print-color-adjust: exact; }
.before { background: var(--before); } .after { background: var(--after); }
.axis { display: flex; justify-content: space-between; } .speed-ups, .size { font-size: 12px; color: var(--faint); }
.speed-ups { display: flex; gap: 6px; } .speed-ups .axis { flex-direction: column-reverse; }
.columns { flex: 1; display: flex; align-items: flex-end; gap: .1%; height: 170px; margin: 9px 0;
  border-top: 1px solid var(--rule); background: repeating-linear-gradient(0deg, var(--rule) 0 1px, #0000 1px 20%); }
.columns div { flex: 1; position: relative; max-width: 40px; min-height: 2px; }
.size { display: grid; grid-template-columns: 40px 1fr 40px; gap: 8px; align-items: center; text-align: right; }
.size .axis { grid-column: 2; margin: 0 -16px; } .size .axis span { width: 32px; text-align: center; }
.bars { padding: 4px 0; border-right: 1px dashed var(--faint);
  background: repeating-linear-gradient(90deg, var(--rule) 0 1px, #0000 1px 20%); } .bars div { height: 7px; }
.key { display: inline-block; width: 18px; height: 9px; }
.sheet { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; min-width: 760px; font-size: 13.5px; font-variant-numeric: tabular-nums; }
th, td { padding: 5px 8px; text-align: right; white-space: nowrap; vertical-align: top; }
th:first-child, td:first-child { text-align: left; white-space: normal; }
td { border-top: 1px solid var(--rule); } small { display: block; color: var(--faint); }
.steps { min-width: 520px; } .absent { color: var(--faint); } .sheet + p { margin-top: 12px; }
li { white-space: pre-wrap; }
</style>
)";

// The style sheet draws a grid line at every fifth.
constexpr int kGridSteps = 5;

std::string axis(double low, double high, std::string (*label)(std::optional<double>)) {
  std::string labels;
  for (int step = 0; step <= kGridSteps; ++step)
    labels += element("span", label(low + (high - low) * step / kGridSteps));
  return fmt::format(R"(<div class="axis">{}</div>)", labels);
}

ShapeTitle title_of(const Outcome& outcome, const TuneReport& report) {
  const auto gain =
      std::ranges::find_if(report.gains, [&](const ModelGain& each) { return each.device.key == outcome.device.key; });
  return {outcome.problem,
          gain == report.gains.end() ? std::set<std::string>() : gain->model.weights_of(outcome.problem)};
}

std::string tooltip_of(const Outcome& outcome, const TuneReport& report) {
  const Figures figures(outcome);
  return escape_html(fmt::format("{}\n{}\n{} on {}: from {} to {}", title_of(outcome, report).name,
                                 outcome.problem.line(), Figures::as_factor(figures.speed_up), outcome.device.name,
                                 Figures::as_time(figures.default_us), Figures::as_time(figures.time_us)));
}

std::set<std::string> devices_of(const std::vector<Outcome>& results) {
  std::set<std::string> devices;
  for (const Outcome& outcome : results) devices.insert(describe_device(outcome.device));
  return devices;
}

std::string totals(const TuneReport& report) {
  std::optional<double> best;
  int tried = 0;
  for (const Outcome& outcome : report.results) {
    best = std::max(best, Figures(outcome).speed_up);
    tried += outcome.result.candidates;
  }
  const auto total = [](std::string_view name, std::string_view value) {
    return fmt::format("<div>{}{}</div>", element("dt", name), element("dd", value));
  };
  return "<dl>" + total("Problems", std::to_string(report.results.size())) +
         total("Mean speed-up", Figures::as_factor(mean_speed_up(report.results))) +
         total("Best speed-up", Figures::as_factor(best)) + total("Configs tried", std::to_string(tried)) +
         total("Time taken", format_duration(report.seconds)) + "</dl>\n";
}

std::string speed_up_section(const TuneReport& report) {
  std::multimap<double, const Outcome*, std::greater<>> ranked;
  for (const Outcome& outcome : report.results) {
    if (const auto speed_up = Figures(outcome).speed_up) ranked.emplace(*speed_up, &outcome);
  }
  if (ranked.empty()) return {};
  // In whole tenths, which gives the axis round labels.
  const double low = std::floor(10 * std::min(ranked.rbegin()->first, 1.0)) / 10;
  const double high = std::ceil(10 * std::max(ranked.begin()->first, 1.05)) / 10;
  std::string columns;
  for (const auto& [speed_up, outcome] : ranked) {
    // It rises from 1, or hangs from it.
    columns +=
        fmt::format(R"(<div class="{}" title="{}" style="bottom:{:.1f}%;height:{:.1f}%"></div>)",
                    speed_up > 1 ? "after" : "before", tooltip_of(*outcome, report),
                    100 * (std::min(speed_up, 1.0) - low) / (high - low), 100 * std::abs(speed_up - 1) / (high - low));
  }
  return fmt::format(
      "<h2>Speed-up over the default</h2><p>A column for each problem, best first; point at one to name it. At 1.00x, "
      "nothing beat the default beyond noise. The mean above is geometric.</p>\n"
      R"(<figure class="speed-ups" aria-label="The speed-up of each problem">{}<div class="columns">{}</div></figure>)",
      axis(low, high, Figures::as_factor), columns);
}

std::string roofline_figure(const Family& family, const TuneReport& report, bool names_device) {
  std::string rows;
  for (const auto& [size, outcome] : family.members) {
    const Figures figures(*outcome);
    if (!figures.fraction) continue;
    rows +=
        fmt::format(R"(<div class="size" title="{}"><span>{}</span><div class="bars">)"
                    R"(<div class="before" style="width:{:.1f}%"></div><div class="after" style="width:{:.1f}%"></div>)"
                    "</div>{}</div>\n",
                    tooltip_of(*outcome, report), size, 100 * figures.default_fraction.value_or(0),
                    100 * *figures.fraction, element("span", Figures::as_factor(figures.speed_up)));
  }
  if (rows.empty()) return {};
  const ShapeTitle title = title_of(family.largest(), report);
  return fmt::format(R"(<figure><figcaption>{}{}{}</figcaption>{}<div class="size">{}</div></figure>)",
                     element("b", title.name), element("small", title.details),
                     names_device ? element("small", family.largest().device.key) : "", rows,
                     axis(0, 1, Figures::as_percent));
}

std::string roofline_section(const std::vector<Family>& families, const TuneReport& report, bool names_devices) {
  std::string figures;
  for (const Family& family : families) figures += roofline_figure(family, report, names_devices);
  if (figures.empty()) return {};
  return fmt::format(
      R"(<h2>Fraction of the roofline</h2><p><span class="key before"></span> default &nbsp; )"
      R"(<span class="key after"></span> tuned &nbsp; A row for each size (M, or tokens), with its speed-up. The )"
      R"(roofline has the best rates that were seen on the device, these problems' included.</p><div class="shapes">{}</div>)",
      figures);
}

std::string table_row(const Outcome& outcome) {
  const Figures figures(outcome);
  std::string row = fmt::format("<tr><td>{}<small>{}</small></td>", element("code", outcome.problem.line()),
                                element("code", printable(outcome.result.config->text())));
  const bool was_found = outcome.kind == Outcome::Kind::found;
  for (const std::string& cell :
       {Figures::as_time(figures.default_us), Figures::as_time(figures.time_us), Figures::as_factor(figures.speed_up),
        Figures::as_percent(figures.fraction), figures.limit.value_or("-"),
        was_found ? std::string("earlier") : std::to_string(outcome.result.candidates), outcome.device.name}) {
    row += element("td", cell);
  }
  return row + "</tr>\n";
}

std::string table_section(const std::vector<Family>& families) {
  if (families.empty()) return {};
  std::string rows = "<tr>";
  for (const char* title :
       {"Problem and config", "Default", "Tuned", "Speed-up", "Roofline", "Limit", "Tried", "Device"}) {
    rows += element("th", title);
  }
  rows += "</tr>\n";
  for (const Family& family : families) {
    for (const Family::Member& member : family.members) rows += table_row(*member.outcome);
  }
  return fmt::format(R"(<h2>Results</h2><p>Times are of one launch, with cold caches.</p>)"
                     R"(<div class="sheet"><table>{}</table></div>)",
                     rows);
}

std::string rejections_section(const std::vector<Outcome>& results) {
  std::string items;
  for (const Outcome& outcome : results) {
    for (const tuner::Rejection& rejection : outcome.result.rejected) {
      items += fmt::format("<li>{} for {}{}</li>\n", element("code", rejection.config.text()),
                           element("code", outcome.problem.line()), element("small", rejection.reason));
    }
  }
  return items.empty() ? "" : fmt::format("<h2>Rejected candidates</h2><ul>{}</ul>\n", items);
}

}  // namespace

std::string TuneReport::html() const {
  const std::set<std::string> devices = devices_of(results);
  const std::vector<Outcome> raised = with_raised_rooflines(results);
  const std::vector<Family> families = families_of(raised);
  const std::string title = model ? "Tuning report for " + printable(*model) : "Tuning report";
  std::string page = std::string(kHead) + element("title", title + " - Tilewright") + element("h1", title);
  if (!parallel_flags.empty()) page += fmt::format("<p>With {}</p>", element("code", parallel_flags));
  page += fmt::format("<p>{}<br>{} Tilewright {}.</p>\n", escape_html(join(devices, "; ")),
                      escape_html(join(summary, " ")), version());
  page += totals(*this);
  for (const ModelGain& gain : gains) page += gain_section(gain, gains.size() > 1);
  page += speed_up_section(*this) + roofline_section(families, *this, devices.size() > 1);
  return page + table_section(families) + rejections_section(results) + "\n</html>\n";
}

void require_report_can_be_written(const std::filesystem::path& file) {
  std::error_code ignored;
  // The page replaces whatever has its name, which must not be a folder or a device.
  if (!file.has_filename() || (exists(file, ignored) && !is_regular_file(file, ignored))) {
    fail(ErrorKind::invalid_input, "--report is {}; expected the name of a file", in_quotes(file.string()));
  }
  if (!is_writable_folder(file.has_parent_path() ? file.parent_path() : ".")) {
    fail(ErrorKind::io, "cannot write the report {}: its folder can't be written to", printable(file.string()));
  }
}

}  // namespace tilewright::cli
