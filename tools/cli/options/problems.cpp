#include "tools/cli/options/problems.h"

#include <algorithm>

#include "plan/registry.h"
#include "support/strings.h"
#include "text/unicode.h"
#include "tools/cli/options/input.h"

namespace tilewright::cli {
namespace {

// A parser's message would quote a no-break space from a web page as if it were a plain one.
void refuse_unless_ascii(std::string_view line) {
  const auto other = std::ranges::find_if(line, [](unsigned char c) { return c >= 0x80; });
  if (other == line.end()) return;
  if (text::find_invalid_utf8(line)) fail(ErrorKind::invalid_input, "it is not UTF-8 text");
  const char32_t code_point = text::code_point_of(text::first_character({other, line.end()}));
  fail(ErrorKind::invalid_input, "it has the character U+{:04X}, and a problem line is plain ASCII",
       static_cast<uint32_t>(code_point));
}

void read_problem_file(const std::string& file, std::vector<ModelProblem>& problems) {
  for (const InputLine& input : read_input_lines(file)) {
    const std::string line = input.text.substr(0, input.text.find('#'));
    try {
      refuse_unless_ascii(line);
      if (!trim(line).empty()) problems.push_back({parse_problem(line)});
    } catch (const Error& error) {
      fail(ErrorKind::invalid_input, "{}: {}", input.origin, error.what());
    }
  }
}

}  // namespace

void ProblemOptions::declare(Options& options) {
  options.texts("PROBLEM", lines_, "A problem line, such as gemm:m=7,n=2112,k=7168");
  options.texts("--file F", files_, "Problem lines, one a line, with # comments; - is standard input");
  peers_.declare(options);
  options.text("--model M", model_, "The problems of a model, from its folder or hub name; only config.json is read")
      .aliases = {"--model-path"};
  deployment_.declare(options);
}

std::vector<Problem> ProblemOptions::read(Platform platform) const {
  std::vector<Problem> problems;
  for (ModelProblem& used : read_with_uses(platform)) problems.push_back(std::move(used.problem));
  return problems;
}

std::vector<ModelProblem> ProblemOptions::read_with_uses(Platform platform) const {
  std::vector<ModelProblem> problems;
  problems.reserve(lines_.size());
  for (const std::string& line : lines_) problems.push_back({parse_problem(line)});
  for (const std::string& file : files_) read_problem_file(file, problems);
  for (Problem& problem : peers_.read()) problems.push_back({std::move(problem)});
  if (model_) {
    for (ModelProblem& problem : model_problems(*model_, platform, deployment_.read()))
      problems.push_back(std::move(problem));
  }
  if (!problems.empty()) return problems;
  if (!files_.empty()) fail(ErrorKind::invalid_input, "there is no problem line in {}", printable(join(files_, ", ")));
  fail(ErrorKind::invalid_input, "no problem is named; give a line like gemm:m=7,n=2112,k=7168, --file F or --model M");
}

void declare_tier(Options& options, PlanOptions& plan) {
  options.custom(
      "--tier T", [&plan](const std::string& name) { plan.tier = parse_tier(name); },
      "Use only this tier: hopper, matrix, portable or simd");
}

void declare_config(Options& options, PlanOptions& plan) {
  options.custom(
      "--config C", [&plan](const std::string& text) { plan.config = Config::parse(text); },
      "Use this config, KERNEL:NAME=NUMBER,...; missing parameters take their defaults");
}

void declare_all_buckets(Options& options, bool& all_buckets) {
  options.flag("--all-buckets", all_buckets, "Also take each smaller size bucket of a problem");
}

std::vector<Problem> all_buckets_of(const std::vector<Problem>& problems, const Target& target) {
  std::vector<Problem> all;
  for (const Problem& problem : problems) {
    for (Bucket& bucket : buckets_of(problem, target)) all.push_back(std::move(bucket.problem));
  }
  return all;
}

ExitStatus for_each_problem(const std::vector<Problem>& problems, const std::function<void(const Problem&)>& action) {
  ExitStatus status = ExitStatus::success;
  for (const Problem& problem : problems) {
    try {
      action(problem);
    } catch (const std::exception& error) {
      status = std::max(status, report_error(error));
    }
  }
  return status;
}

}  // namespace tilewright::cli
