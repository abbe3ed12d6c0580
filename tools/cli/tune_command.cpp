#include <algorithm>

#include "core/log.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"
#include "tools/cli/problem_options.h"
#include "tuner/tuner.h"

namespace tilewright::cli {
namespace {

using tuner::SearchResult;
using tuner::Task;
using tuner::Tuner;

void warn_of_rejections(const Problem& problem, const SearchResult& result) {
  for (const tuner::Rejection& rejection : result.rejected) {
    const bool names_problem = rejection.reason.find("problem: ") != std::string::npos;
    log_at(LogLevel::warning, "rejected {}: {}{}", rejection.config.text(), rejection.reason,
           names_problem ? "" : "\n  problem: " + problem.line());
  }
}

void print_json(const Problem& problem, const SearchResult& result, bool timed) {
  const auto if_timed = [&](double time_us) { return timed ? std::optional(time_us) : std::nullopt; };
  JsonObject line;
  line.add("problem", problem.line()).add("config", result.config->text());
  line.add("time_us", if_timed(result.time_us)).add("default_us", if_timed(result.default_us));
  line.add("candidates", result.candidates).add("rejected", result.rejected.size()).print();
}

class TuneCommand final : public Command {
 public:
  std::string_view summary() const override { return "Finds the fastest configs for a device, and stores them"; }

  void declare(Options& options) override {
    constexpr double kYear = 365 * 24 * 3600;
    problems_.declare(options);
    declare_all_buckets(options, all_buckets_);
    options.device(device_);
    options.real("--budget SECONDS", budget_seconds_, 0, kYear, "The most time to spend, over all problems");
    options.flag("--list", list_, "Only print the problem lines that would be tuned");
    options.json(json_);
    options.example("--model HuggingFaceTB/SmolLM2-135M-Instruct --budget 30");
    options.example("gemm:m=512,n=2112,k=7168 --all-buckets");
  }

  ExitStatus run() override {
    Runtime runtime(device_);
    const std::vector<Task> tasks = list_tasks(runtime.info());
    if (!list_) return tune(runtime, tasks);
    for (const Task& task : tasks) {
      json_ ? JsonObject().add("problem", task.problem.line()).print() : print_line(task.problem.line());
    }
    return ExitStatus::success;
  }

 private:
  std::vector<Task> list_tasks(const DeviceInfo& device) const {
    std::vector<tuner::Demand> demands;
    for (const auto& [problem, uses] : problems_.read_with_uses(device.platform)) {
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

  ExitStatus tune(Runtime& runtime, const std::vector<Task>& tasks) {
    Tuner tuner(runtime);
    tuner::Schedule schedule(tuner.order(tasks), budget_seconds_);
    print_note(describe_device(runtime.info()));
    if (!tuner.measures())
      print_note("The emulator gives no timings, so candidates are verified and nothing is stored.");
    ExitStatus status = ExitStatus::success;
    while (const auto turn = schedule.next()) {
      const Problem& problem = turn->task.problem;
      try {
        const Tuner::Outcome outcome = tuner.tune(problem, turn->allowance);
        schedule.finish(outcome.result);
        report(problem, outcome, schedule.seconds_left());
        // Verifying is all that a run on the emulator is for.
        if (!tuner.measures() && !outcome.result.rejected.empty()) status = std::max(status, ExitStatus::failure);
      } catch (const std::exception& error) {
        ++failed_;
        status = std::max(status, report_error(error));
      }
    }
    print_summary(tasks.size(), tuner.measures());
    return status;
  }

  void report(const Problem& problem, const Tuner::Outcome& outcome, double seconds_left) {
    const SearchResult& result = outcome.result;
    warn_of_rejections(problem, result);
    if (!result.config) return;
    ++finished_;
    const bool timed = !outcome.file.empty();
    if (timed) folder_ = outcome.file.parent_path().string();
    if (json_) return print_json(problem, result, timed);
    table_.add({timed ? format_time(result.default_us) : "-", timed ? format_time(result.time_us) : "-",
                timed ? fmt::format("{:.2f}x", result.default_us / result.time_us) : "-",
                std::to_string(result.candidates), fmt::format("{:.0f} s", seconds_left), problem.line()});
    table_.print();
  }

  void print_summary(size_t tasks, bool measured) const {
    const std::string where = folder_.empty() ? "" : ", stored in " + printable(folder_);
    print_note(fmt::format("{} {} of {} problems{}", measured ? "Tuned" : "Verified", finished_, tasks, where));
    if (const size_t left = tasks - finished_ - failed_; left > 0) {
      print_note(fmt::format("The budget was too short for {}; {}.", left,
                             measured && finished_ > 0 ? "run again to go on, or raise --budget" : "raise --budget"));
    }
  }

  ProblemOptions problems_;
  bool all_buckets_ = false;
  std::string device_;
  double budget_seconds_ = 600;
  bool list_ = false;
  bool json_ = false;

  size_t finished_ = 0;
  size_t failed_ = 0;
  std::string folder_;
  Table table_{{{"default", 7, Table::Align::right},
                {"tuned", 7, Table::Align::right},
                {"speed-up", 0, Table::Align::right},
                {"tried", 0, Table::Align::right},
                {"left", 6, Table::Align::right},
                {"problem"}}};
};

}  // namespace

std::unique_ptr<Command> tune_command() { return std::make_unique<TuneCommand>(); }

}  // namespace tilewright::cli
