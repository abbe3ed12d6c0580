#include <algorithm>
#include <set>

#include "support/files.h"
#include "tools/cli/command.h"
#include "tools/cli/interruption.h"
#include "tools/cli/options/problems.h"
#include "tools/cli/report/output.h"
#include "tools/cli/report/tune_progress.h"
#include "tools/cli/report/tune_report.h"
#include "tools/cli/report/tune_results.h"
#include "tuner/tuner.h"

namespace tilewright::cli {
namespace {

using tuner::Task;
using tuner::Tuner;

void add_devices(const std::string& list, std::vector<std::string>& names) {
  const std::vector<std::string_view> parts = split(list, ',');
  for (const std::string_view name : parts) {
    if (parts.size() > 1 && trim(name).empty()) {
      fail(ErrorKind::invalid_input, "--device is {}; expected names between the commas", in_quotes(list));
    }
    names.emplace_back(name);
  }
}

void introduce(const Tuner::Team& team) {
  for (const tuner::RemoteDevice* device : team.devices) print_note(describe_device(device->info()));
  if (!tuner::gives_timings(team.info())) {
    print_note("The emulator gives no timings, so candidates are verified and nothing is stored.");
  }
}

void print_folders(const std::vector<tuner::Outcome>& results) {
  std::set<std::string> folders;
  for (const tuner::Outcome& outcome : results) {
    if (!outcome.file.empty()) folders.insert(printable(outcome.file.parent_path().string()));
  }
  if (!folders.empty()) print_note("The configs are stored in " + join(folders, " and "));
}

class TuneCommand final : public Command {
 public:
  std::string_view summary() const override { return "Finds the fastest configs for a device, and stores them"; }

  void declare(Options& options) override {
    constexpr double kYear = 365 * 24 * 3600;
    problems_.declare(options);
    declare_all_buckets(options, all_buckets_);
    const auto add = [this](const std::string& list) { add_devices(list, devices_); };
    options.custom("--device D,...", add, "cuda:N, hip:N, emu:ARCH or cpu (default: the first GPU, or else cpu)").kind =
        Option::Kind::repeated;
    options.real("--budget SECONDS", tuning_.budget_seconds, 0, kYear, "The most time to spend, over all problems");
    options.real("--timeout SECONDS", workers_.timeout_seconds, 1, kYear,
                 "When a candidate counts as hung: after this long to compile, or a tenth of it to run");
    options.flag("--retune", tuning_.retune, "Also tune the buckets that have an entry");
    options.text("--report FILE", report_file_, "Write the results as one HTML page, with charts");
    options.flag("--list", list_, "Only print the problem lines that would be tuned");
    options.json(json_);
    options.example("--model HuggingFaceTB/SmolLM2-135M-Instruct --budget 30 --report tuning.html");
    options.example("gemm:m=512,n=2112,k=7168 --all-buckets --device cuda:0,cuda:1");
  }

  ExitStatus run() override {
    if (list_ && report_file_) fail(ErrorKind::invalid_input, "--list tunes nothing, so there is no --report to write");
    if (report_file_) require_report_can_be_written(*report_file_);
    const ExitStatus status = open_and_run();
    end_if_interrupted();
    return status;
  }

 private:
  ExitStatus open_and_run() {
    if (devices_.empty()) devices_.emplace_back();
    workers_.should_stop = is_interrupted;
    Tuner tuner(devices_, workers_);
    for (Tuner::Team& team : tuner.teams()) team.tasks = list_tasks(team.info());
    if (!list_) return tune(tuner);
    std::set<std::string> listed;
    for (const Tuner::Team& team : tuner.teams()) {
      for (const Task& task : team.tasks) {
        const std::string line = task.problem.line();
        if (!listed.insert(line).second) continue;
        json_ ? print_line(JsonObject().add("problem", line).add("uses", task.uses)) : print_line(line);
      }
    }
    return ExitStatus::success;
  }

  // Standard input can be read only once, and only a model's problems depend on the device.
  const std::vector<ModelProblem>& problems_on(const DeviceInfo& device) {
    const bool differs = problems_.names_model() && device.platform == Platform::cpu;
    std::vector<ModelProblem>& problems = differs ? cpu_problems_ : read_problems_;
    if (problems.empty()) problems = problems_.read_with_uses(device.platform);
    return problems;
  }

  std::vector<Task> list_tasks(const DeviceInfo& device) {
    std::vector<tuner::Demand> demands;
    for (const auto& [problem, uses] : problems_on(device)) {
      const auto reason = problems_.names_model() ? std::nullopt : tuner::why_untunable(problem, device);
      if (reason) print_note(fmt::format("nothing to tune in {}: {}", problem.line(), *reason));
      if (all_buckets_ || problems_.names_model()) {
        for (const Bucket& bucket : buckets_of(problem, device.target)) demands.push_back({bucket.problem, uses});
      } else {
        demands.push_back({problem, uses});
      }
    }
    return tuner::list_tasks(demands, device);
  }

  ExitStatus tune(Tuner& tuner) const {
    size_t buckets = 0;
    for (const Tuner::Team& team : tuner.teams()) {
      introduce(team);
      buckets += team.tasks.size();
    }
    defer_interruptions();
    const double start = steady_seconds();
    TuneProgress progress(buckets, json_);
    tuner.run(tuning_, progress);
    progress.erase_status_line();

    const std::vector<std::string> summary = progress.summary(is_interrupted());
    // First, since Ctrl-C also ends whatever reads the table from a pipe.
    const ExitStatus report_status = write_report({progress.results(), summary, steady_seconds() - start});
    if (!json_) print_outcome_table(progress.results());
    print_note(join(summary, " "));
    print_folders(progress.results());
    return std::max(progress.status(), report_status);
  }

  ExitStatus write_report(const TuneReport& report) const {
    try {
      if (report_file_) write_file_atomically(*report_file_, report.html());
      return ExitStatus::success;
    } catch (const Error& error) {
      return report_error(error);
    }
  }

  ProblemOptions problems_;
  std::vector<ModelProblem> read_problems_;
  std::vector<ModelProblem> cpu_problems_;
  bool all_buckets_ = false;
  std::vector<std::string> devices_;
  tuner::TuneOptions tuning_;
  tuner::WorkerOptions workers_;
  std::optional<std::string> report_file_;
  bool list_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> tune_command() { return std::make_unique<TuneCommand>(); }

}  // namespace tilewright::cli
