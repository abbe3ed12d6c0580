#include "tools/cli/report/tune_gain_section.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "tools/cli/report/html.h"
#include "tools/cli/report/output.h"
#include "tools/cli/report/tune_results.h"

namespace tilewright::cli {
namespace {

std::string capitalised(std::string text) {
  text.front() = static_cast<char>(std::toupper(static_cast<unsigned char>(text.front())));
  return text;
}

// A stored entry may be slower than its default.
std::string saving_of(const StepGain& step) {
  const double saved_us = step.default_us - step.time_us;
  return saved_us == 0 ? "0" : (saved_us < 0 ? "-" : "") + format_time(std::abs(saved_us));
}

std::string row_of(const StepGain& step) {
  std::string row = "<tr>" + element("td", capitalised(step.name())) + element("td", std::to_string(step.launches));
  if (!step.speed_up()) {
    return row + fmt::format(R"(<td colspan="4" class="absent">{} of its {} problems not timed yet</td></tr>)",
                             step.untimed_problems, step.problems);
  }
  for (const std::string& cell : {format_time(step.default_us), format_time(step.time_us), saving_of(step),
                                  Figures::as_factor(step.speed_up())}) {
    row += element("td", cell);
  }
  return row + "</tr>\n";
}

std::string table_of(const std::vector<StepGain>& steps) {
  std::string rows = "<tr>";
  for (const char* title : {"Step", "Launches", "Default", "Tuned", "Saved", "Speed-up"}) rows += element("th", title);
  rows += "</tr>\n";
  for (const StepGain& step : steps) rows += row_of(step);
  return fmt::format(R"(<div class="sheet"><table class="steps">{}</table></div>)", rows);
}

bool has_experts(const ModelSteps& model) {
  return std::ranges::any_of(model.steps.front().launches, [](const auto& each) { return each.bucket.op() == "moe"; });
}

std::string omissions_of(const ModelGain& gain) {
  std::vector<std::string> sentences{
      fmt::format("The sums leave out the ops that have nothing to tune ({}), any communication between ranks, and the "
                  "host's work.",
                  join(gain.untimed_ops, ", ")),
      "Those take as long as before, so a whole step's speed-up is closer to 1.00x.",
      "At a shorter context, attention counts for less."};
  if (has_experts(gain.model)) sentences.emplace_back("MoE layers were timed with made-up routing.");
  if (!gain.model.why_incomplete.empty()) sentences.push_back(gain.model.why_incomplete);
  return element("p", join(sentences, " "));
}

}  // namespace

std::string gain_section(const ModelGain& gain, bool names_device) {
  const std::string heading = element("h2", "What the model gains" + (names_device ? " on " + gain.device.key : ""));
  if (gain.steps.empty())
    return gain.model.why_incomplete.empty() ? "" : heading + element("p", gain.model.why_incomplete);
  return heading +
         element("p", fmt::format("The time that one step spends in tuned kernels, on one device: each problem's "
                                  "measured time, for each time that the step launches it. Every sequence has {} "
                                  "tokens of context. The model itself was not run.",
                                  gain.model.context)) +
         table_of(gain.steps) + omissions_of(gain);
}

}  // namespace tilewright::cli
