#include "tools/cli/options/problems.h"

#include <algorithm>

#include "plan/registry.h"
#include "support/field_error.h"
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

// The kernels also serve engines that run models which ours doesn't.
std::vector<ModelProblem> problems_or_advice(const std::string& model, DeviceKind device,
                                             const Deployment& deployment) {
  try {
    return model_problems(model, device, deployment);
  } catch (const FieldError& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    fail(error.kind(),
         "{}\n  To tune for this model, record its problems in another engine that calls Tilewright's kernels:\n"
         "    TILEWRIGHT_RECORD_MISSES=misses.txt your-engine ...\n"
         "    tilewright tune --file misses.txt",
         error.what());
  }
}

}  // namespace

std::vector<Problem> ProblemOptions::read(DeviceKind device) const {
  std::vector<Problem> problems;
  for (ModelProblem& used : read_with_uses(device)) problems.push_back(std::move(used.problem));
  return problems;
}

std::vector<ModelProblem> ProblemOptions::read_with_uses(DeviceKind device) const {
  std::vector<ModelProblem> problems;
  problems.reserve(lines.size());
  for (const std::string& line : lines) problems.push_back({parse_problem(line)});
  for (const std::string& file : files) read_problem_file(file, problems);
  for (Problem& problem : peers.read()) problems.push_back({std::move(problem)});
  const Deployment asked = deployment.read();
  if (model) {
    for (ModelProblem& problem : problems_or_advice(*model, device, asked)) problems.push_back(std::move(problem));
  }
  if (!problems.empty()) return problems;
  if (!files.empty()) fail(ErrorKind::invalid_input, "there is no problem line in {}", printable(join(files, ", ")));
  fail(ErrorKind::invalid_input, "no problem is named; give a line like gemm:m=7,n=2112,k=7168, --file F or --model M");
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
