#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "support/clock.h"
#include "support/files.h"
#include "tools/cli/interruption.h"
#include "tools/cli/report/output.h"
#include "tools/cli/report/tune_progress.h"
#include "tools/cli/report/tune_report.h"
#include "tools/cli/report/tune_results.h"
#include "tools/cli/settings.h"
#include "tuner/tuner.h"

namespace tilewright::cli {
namespace {

using tuner::Task;
using tuner::Tuner;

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

class TuneCommand {
 public:
  explicit TuneCommand(TuneSettings settings) : settings_(std::move(settings)) {}

  ExitStatus run() {
    if (settings_.list && settings_.report) {
      fail(ErrorKind::invalid_input, "--list tunes nothing, so there is no --report to write");
    }
    if (settings_.report) require_report_can_be_written(*settings_.report);
    const ExitStatus status = open_and_run();
    end_if_interrupted();
    return status;
  }

 private:
  ExitStatus open_and_run() {
    if (settings_.devices.empty()) settings_.devices.emplace_back();
    settings_.workers.should_stop = is_interrupted;
    Tuner tuner(settings_.devices, settings_.workers);
    for (Tuner::Team& team : tuner.teams()) team.tasks = list_tasks(team.info());
    if (!settings_.list) return tune(tuner);
    std::set<std::string> listed;
    for (const Tuner::Team& team : tuner.teams()) {
      for (const Task& task : team.tasks) {
        const std::string line = task.problem.line();
        if (!listed.insert(line).second) continue;
        settings_.json ? print_line(JsonObject().add("problem", line).add("uses", task.uses)) : print_line(line);
      }
    }
    return ExitStatus::success;
  }

  // Standard input can be read only once, and only a model's problems depend on the device.
  const std::vector<ModelProblem>& problems_on(const DeviceInfo& device) {
    const bool names_model = settings_.problems.names_model();
    const bool is_cpu = device.platform == Platform::cpu, multiplies_fp4 = DeviceKind(device).multiplies_fp4;
    std::vector<ModelProblem>& problems = read_problems_[{names_model && is_cpu, names_model && multiplies_fp4}];
    if (problems.empty()) problems = settings_.problems.read_with_uses(device);
    return problems;
  }

  std::vector<Task> list_tasks(const DeviceInfo& device) {
    std::vector<tuner::Demand> demands;
    for (const auto& [problem, uses] : problems_on(device)) {
      const auto reason = settings_.problems.names_model() ? std::nullopt : tuner::why_untunable(problem, device);
      if (reason) print_note(fmt::format("nothing to tune in {}: {}", problem.line(), *reason));
      if (settings_.all_buckets || settings_.problems.names_model()) {
        for (const Bucket& bucket : buckets_of(problem, device.target)) demands.push_back({bucket.problem, uses});
      } else {
        demands.push_back({problem, uses});
      }
    }
    return tuner::list_tasks(demands, device);
  }

  ExitStatus tune(Tuner& tuner) const {
    const Deployment deployment = settings_.problems.deployment.asked();
    std::vector<std::pair<DeviceInfo, ModelSteps>> models;
    size_t buckets = 0;
    for (const Tuner::Team& team : tuner.teams()) {
      introduce(team);
      buckets += team.tasks.size();
      if (!settings_.problems.names_model() || !tuner::gives_timings(team.info())) continue;
      models.emplace_back(team.info(), model_steps(*settings_.problems.model, team.info(), deployment));
    }
    defer_interruptions();
    const double start = steady_seconds();
    TuneProgress progress(buckets, settings_.json);
    tuner.run(settings_.tuning, progress);
    progress.erase_status_line();

    const std::vector<std::string> summary = progress.summary(is_interrupted());
    TuneReport report{progress.results(), summary, steady_seconds() - start, settings_.problems.model};
    if (report.model && !deployment.revision.empty()) *report.model += " at " + deployment.revision;
    if (report.model && !deployment.parallelism.is_one_device()) report.parallel_flags = deployment.parallelism.flags();
    for (const auto& [device, steps] : models) report.gains.emplace_back(steps, device, progress.results());
    // First, since Ctrl-C also ends whatever reads the table from a pipe.
    const ExitStatus report_status = write_report(report);
    if (!settings_.json) print_outcome_table(progress.results());
    print_note(join(summary, " "));
    for (const ModelGain& gain : report.gains) {
      if (const std::string sentence = gain.sentence(); !sentence.empty()) print_note(sentence);
    }
    print_folders(progress.results());
    return std::max(progress.status(), report_status);
  }

  ExitStatus write_report(const TuneReport& report) const {
    try {
      if (settings_.report) write_file_atomically(*settings_.report, report.html());
      return ExitStatus::success;
    } catch (const Error& error) {
      return report_error(error);
    }
  }

  TuneSettings settings_;
  std::map<std::pair<bool, bool>, std::vector<ModelProblem>> read_problems_;
};

}  // namespace

ExitStatus run_tune(const TuneSettings& settings) { return TuneCommand(settings).run(); }

}  // namespace tilewright::cli
