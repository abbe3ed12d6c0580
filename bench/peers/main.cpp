// Tilewright's kernels beside their peers. docs/guide/benchmarks.md gives the method.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "backends/open_device.h"
#include "bench/peers/results.h"
#include "bench/peers/roster.h"
#include "bench/peers/worker/serve.h"
#include "plan/op.h"
#include "plan/registry.h"
#include "plan/trial/trial_service.h"
#include "support/files.h"
#include "support/log.h"
#include "support/strings.h"
#include "tuner/statistics.h"

namespace tilewright::peers {
namespace {

void say(const std::string& text) { std::fprintf(stderr, "%s\n", text.c_str()); }

DeviceInfo describe_timed_device(const std::string& name) {
  DeviceInfo device = open_device(name)->info();
  if (device.platform == Platform::emu) fail(ErrorKind::invalid_input, "{} gives no timings; use cpu", device.name);
  if (name.empty() && device.platform == Platform::cpu) {
    fail(ErrorKind::invalid_input,
         "there is no usable GPU; `tilewright devices` says why. For a dry run: --device cpu");
  }
  return device;
}

// Each problem is a benchmark, and each of its iterations is one round of all the implementations.
class Run {
 public:
  explicit Run(Options options)
      : options_(std::move(options)),
        device_(describe_timed_device(options_.device)),
        suite_(read_suite(options_.problems, device_.platform)),
        inputs_(suite_, device_),
        roster_(make_roster(options_, device_, scripts_, operands_)),
        results_(suite_.size()) {}

  int run_all() {
    if (device_.platform == Platform::cpu) say("This is a dry run on cpu. Its figures say nothing about a GPU.");
    for (size_t index = 0; index < suite_.size(); ++index) {
      const std::string name = device_.name + "/" + suite_[index].problem.line();
      benchmark::RegisterBenchmark(name.c_str(), [this, index](benchmark::State& state) { run(state, index); })
          ->Iterations(tuner::kMinSamples)
          ->UseManualTime()
          ->Unit(benchmark::kMicrosecond);
    }
    if (benchmark::RunSpecifiedBenchmarks() == 0) fail(ErrorKind::invalid_input, "the filter matches no problem");
    if (!saved_) return 0;  // they were only listed
    save();
    for (const Implementation& implementation : roster_) {
      const Implementation::Description& each = implementation.description();
      if (!each.absent.empty()) say(fmt::format("{} is absent: {}", each.name, printable(each.absent)));
    }
    say(fmt::format("The results are in {}", printable(options_.out.string())));
    return failed_ ? 1 : 0;
  }

 private:
  void run(benchmark::State& state, size_t index) {
    // So that a folder that can't be written is found before any time is spent.
    if (!saved_) save();
    ProblemResult& result = results_[index];
    if (options_.seconds && Clock::now() - started_ >= *options_.seconds) {
      result.not_run = "the time ran out";
    } else {
      try {
        result = compare(state, index);
      } catch (const std::exception& error) {
        result.not_run = error.what();
      }
      save();
    }
    if (!result.not_run.empty()) state.SkipWithError(printable(result.not_run).c_str());
    failed_ |= !result.not_run.empty();
    for (const Outcome& outcome : result.outcomes) show(state, outcome, suite_[index].problem);
  }

  ProblemResult compare(benchmark::State& state, size_t index) {
    const Problem& problem = suite_[index].problem;
    const SharedCase operands(operands_, op_of(problem).signature(problem, device_.target), inputs_.take(index));
    Comparison comparison(roster_, problem, operands, device_);
    for ([[maybe_unused]] auto _ : state) {
      comparison.run_round();
      const std::vector<Outcome> outcomes = comparison.outcomes();
      const auto first =
          std::ranges::find_if(outcomes, [](auto& each) { return each.side == Side::ours && each.ok(); });
      state.SetIterationTime(first == outcomes.end() ? 0 : first->samples_us.back() / 1e6);
    }
    return {"", comparison.copies(), comparison.outcomes()};
  }

  void show(benchmark::State& state, const Outcome& outcome, const Problem& problem) {
    if (outcome.ok()) {
      state.counters[outcome.name + "_us"] = tuner::estimate(outcome.samples_us).median;
      return;
    }
    say(fmt::format("{} {} on {}: {}", outcome.name, outcome.status, problem.line(), printable(outcome.reason)));
    failed_ |= outcome.side == Side::ours && outcome.status != status::kSkipped;
  }

  // After every problem, so that a run that is killed leaves what it had.
  void save() {
    const std::filesystem::path file = std::filesystem::absolute(options_.out / "peers.json");
    write_file_atomically(file, results_json(device_, roster_, suite_, results_));
    saved_ = true;
    std::string failure = scripts_.why_unusable();
    if (failure.empty()) {
      const std::vector<std::string> words = scripts_.command("report.main", {file});
      const ProgramResult report = run_program(words.front(), {words.begin() + 1, words.end()}, ".");
      if (report.failure.empty()) return;
      failure = report.failure + ": " + printable(report.output);
    }
    warn_once("report", fmt::format("peers.json has no table or chart: {}\n  To make them, run this in a checkout: "
                                    "python3 -m bench.peers.report.main peers.json",
                                    failure));
  }

  Clock::time_point started_ = Clock::now();
  Options options_;
  DeviceInfo device_;
  std::vector<Entry> suite_;
  InputSupply inputs_;
  Scripts scripts_;
  FileDescriptor operands_ = FileDescriptor::in_memory();
  std::list<Implementation> roster_;
  std::vector<ProblemResult> results_;
  bool saved_ = false;
  bool failed_ = false;
};

}  // namespace
}  // namespace tilewright::peers

int main(int count, char** arguments) {
  using namespace tilewright;
  try {
    enable_trials_in_program(count, arguments);
    benchmark::Initialize(&count, arguments, peers::print_usage);
    const peers::Options options = peers::parse_options(count, arguments);
    if (!options.serve.empty()) return peers::serve(options.serve, options.device);
    return peers::Run(options).run_all();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    const auto* ours = dynamic_cast<const Error*>(&error);
    return ours != nullptr && ours->kind() == ErrorKind::invalid_input ? 2 : 1;
  }
}
