#include "plan/registry.h"
#include "tools/cli/command.h"
#include "tools/cli/options/problems.h"
#include "tools/cli/report/output.h"
#include "tuner/roofline.h"
#include "tuner/workload.h"

namespace tilewright::cli {
namespace {

struct Measurement {
  Problem problem;
  Candidate chosen;
  tuner::Estimate time_us;
  tuner::Roofline::Bound bound;

  const Work& work() const { return bound.work; }
  double roofline_fraction() const { return bound.fraction(time_us.median); }
  const char* limit() const { return bound.by_memory ? "memory" : "compute"; }
};

void print_json(const Measurement& measured) {
  JsonObject line;
  line.add("problem", measured.problem.line()).add("time_us", measured.time_us.median);
  line.add("interval_us", std::vector{measured.time_us.low, measured.time_us.high});
  line.add("roofline_fraction", measured.roofline_fraction()).add("limit", measured.limit());
  line.add("bytes", measured.work().bytes).add("flops", measured.work().flops);
  line.add("tier", name_of(measured.chosen.kernel->tier())).add("source", name_of(measured.chosen.rung));
  print_line(line.add("config", measured.chosen.config.text()));
}

class BenchCommand final : public Command {
 public:
  std::string_view summary() const override { return "Times what lookup selects, beside the measured roofline"; }

  void declare(Options& options) override {
    problems_.declare(options);
    declare_all_buckets(options, all_buckets_);
    options.device(device_);
    declare_tier(options, plan_options_);
    declare_config(options, plan_options_);
    options.json(json_);
    options.example("gemm:m=1,n=4096,k=4096,dtype=bf16 decode:heads=32,kv_heads=8,head_dim=128,kv_lens=8x2000");
  }

  ExitStatus run() override {
    Runtime runtime(device_);
    std::vector<Problem> problems = problems_.read(runtime.info().platform);
    const DeviceInfo& device = runtime.info();
    if (device.platform == Platform::emu) {
      fail(ErrorKind::invalid_input,
           "{} gives no timings; use cpu or a GPU, or `tilewright check` for its traffic counts", device.name);
    }
    if (all_buckets_) problems = all_buckets_of(problems, device.target);
    print_note(describe_device(device));
    tuner::Roofline roofline(runtime);
    tuner::Workload workload(runtime.device());
    tuner::BestRates best;
    std::vector<Measurement> measurements;
    const ExitStatus status = for_each_problem(problems, [&](const Problem& problem) {
      const Plan plan = prepare(runtime, problem, plan_options_);
      const Work work = op_of(problem).work(problem, device.target);
      const tuner::Estimate time_us = tuner::time_plan(workload, plan);
      measurements.push_back({plan.problem(), plan.buckets().back().chosen(), time_us, roofline.bound(work)});
      best.observe(work, time_us.median);
      if (problems.size() == 1) return;
      print_note(fmt::format("[{}/{}] {}  {}", measurements.size(), problems.size(), format_time(time_us.median),
                             problem.line()));
    });
    // Only now, since any problem may raise the roofline of all.
    for (Measurement& measured : measurements) {
      measured.bound = best.raise(measured.bound);
      json_ ? print_json(measured) : print_row(measured);
    }
    return status;
  }

 private:
  void print_row(const Measurement& measured) {
    const auto billions_per_second = [&](double count) {
      return fmt::format("{:.1f}", count / measured.time_us.median / 1e3);
    };
    table_.add({format_time(measured.time_us.median), billions_per_second(measured.work().bytes),
                billions_per_second(measured.work().flops), fmt::format("{:.0f}%", 100 * measured.roofline_fraction()),
                measured.limit(), std::string(name_of(measured.chosen.rung)), measured.problem.line()});
    table_.print();
  }

  ProblemOptions problems_;
  bool all_buckets_ = false;
  std::string device_;
  PlanOptions plan_options_{.largest_bucket_only = true};
  bool json_ = false;
  Table table_{{{"time", 7, Table::Align::right},
                {"GB/s", 6, Table::Align::right},
                {"GFLOP/s", 8, Table::Align::right},
                {"roofline", 0, Table::Align::right},
                {"limit", 7},
                {"source", 13},
                {"problem"}}};
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace tilewright::cli
