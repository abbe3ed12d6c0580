#include "tools/cli/options/peers.h"

#include <set>

#include "plan/registry.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {
namespace {

std::vector<Problem> problems_of(const std::filesystem::path& file, const PeerMoeSizes& moe) {
  std::vector<Problem> problems;
  for (const std::string& line : peer_problem_lines(file, moe)) {
    try {
      problems.push_back(parse_problem(line));
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", printable(file.string()), split(error.what(), '\n').front());
    }
  }
  return problems;
}

}  // namespace

std::vector<Problem> PeerOptions::read() const {
  if (folders.empty() && moe.hidden + moe.top_k > 0) {
    fail(ErrorKind::invalid_input, "--moe-hidden and --moe-top-k are for --from");
  }
  std::vector<Problem> problems;
  std::set<std::string> seen;  // the peers have a file for each device and Triton version
  for (const std::string& folder : folders) {
    const std::vector<std::filesystem::path> files = peer_files_in(folder);
    size_t used = 0;
    for (const std::filesystem::path& file : files) {
      try {
        for (Problem& problem : problems_of(file, moe)) {
          if (seen.insert(problem.line()).second) problems.push_back(std::move(problem));
        }
        ++used;
      } catch (const Error& error) {
        print_note(fmt::format("skipped {}", error.what()));
      }
    }
    if (used == 0) fail(ErrorKind::invalid_input, "{} has no usable config file of SGLang or vLLM", printable(folder));
    print_note(fmt::format("Took shapes from {} of {} files in {}", used, files.size(), printable(folder)));
  }
  return problems;
}

}  // namespace tilewright::cli
