#include <algorithm>
#include <array>
#include <set>

#include "support/clock.h"
#include "tools/cli/engine_timing.h"
#include "tools/cli/report/download_meter.h"
#include "tools/cli/report/output.h"
#include "tools/cli/settings.h"
#include "tuner/roofline.h"

namespace tilewright::cli {
namespace {

constexpr std::array<int64_t, 3> kBatchSizes{1, 16, 64};
constexpr int64_t kPrefillTokens = 512;
constexpr DecodeLoad kTimedLoad{.prompt_tokens = 128, .steps = 48};
// The emulator is slow, and only counts and compares. Smaller steps also leave it fewer kernels to compile.
constexpr DecodeLoad kEmulatedLoad{.prompt_tokens = 2, .steps = 2};
constexpr int64_t kEmulatedStepTokens = kBatchSizes.back();
// Rounding to bf16 in another order moves the logits of a model of a few layers by about a quarter of this.
constexpr double kLargestDistance = 0.04;

// What the flags allow, the plainest first.
std::vector<LaunchMode> launch_modes_within(const LaunchMode& allowed) {
  std::vector<LaunchMode> launch_modes;
  for (const LaunchMode launch_mode : {LaunchMode{false, false}, {false, true}, {true, false}, {true, true}}) {
    if ((allowed.cuda_graphs || !launch_mode.cuda_graphs) && (allowed.overlap || !launch_mode.overlap))
      launch_modes.push_back(launch_mode);
  }
  return launch_modes;
}

std::string describe(const LaunchMode& launch_mode) {
  if (launch_mode.cuda_graphs) return launch_mode.overlap ? "graphs and overlap" : "graphs";
  return launch_mode.overlap ? "overlap" : "plain";
}

bool same_output(const Output& a, const Output& b) {
  return a.request == b.request && a.token.id == b.token.id && a.token.logprob == b.token.logprob;
}

struct Row {
  std::string work;
  int64_t tokens = 0;  // in `time_us`
  tuner::Estimate time_us;
  double bytes = 0;  // of a decode step
  int64_t replays = 0;
  std::optional<int64_t> launches;
  std::optional<bool> same;
};

class SpeedCommand {
 public:
  explicit SpeedCommand(const SpeedSettings& settings) : settings_(settings) {}

  ExitStatus run() {
    const Deployment& deployment = settings_.deployment.read();
    if (!deployment.parallelism.is_one_device()) {
      fail(ErrorKind::unsupported, "speed runs on one device, so it cannot take {}; time generate or serve instead",
           deployment.parallelism.flags());
    }
    Runtime runtime(settings_.device);
    ModelFiles files(settings_.model, download_meter(), deployment.revision);
    const ModelConfig config = ModelConfig::read(files, deployment.precision, deployment.config_overrides);
    const bool is_emulated = runtime.info().platform == Platform::emu;
    EngineLimits defaults = serving_limits(runtime.info().platform);
    if (is_emulated && !settings_.against) defaults.step_tokens = kEmulatedStepTokens;
    EngineLimits limits = deployment.group_limits(defaults, config.context);
    limits.prefix_caching = false;  // every repeat must compute its prompt
    print_note(describe_device(runtime.info()));
    if (settings_.against) {
      Runtime other(*settings_.against);
      ModelRunner subject(runtime, files, config, limits, deployment.run);
      ModelRunner reference(other, files, config, limits, deployment.run);
      return report_distance(logits_distance(subject, reference, config.vocabulary));
    }
    if (!is_emulated) bandwidth_ = tuner::Roofline(runtime).bytes_per_second();
    const double start = steady_seconds();
    Engine engine(runtime, files, config, limits, deployment.run);
    const double start_up = steady_seconds() - start;
    print_note(bandwidth_ ? fmt::format("Started in {:.1f} s. The memory's bandwidth is {:.0f} GB/s.", start_up,
                                        *bandwidth_ / 1e9)
                          : "The emulator gives no timings, so launches are counted and outputs compared.");
    return time_all(engine, config.vocabulary, deployment.run.launch_mode);
  }

 private:
  ExitStatus report_distance(double distance) const {
    const bool ok = distance <= kLargestDistance;
    if (settings_.json) {
      print_line(JsonObject()
                     .add("model", settings_.model)
                     .add("against", settings_.against)
                     .add("distance", distance)
                     .add("ok", ok));
    } else {
      print_line(fmt::format("{}: a row of logits is at most {:.2g} from that on {}; the limit is {}",
                             ok ? "ok" : "FAILED", distance, printable(*settings_.against), kLargestDistance));
    }
    return ok ? ExitStatus::success : ExitStatus::failure;
  }

  ExitStatus time_all(Engine& engine, int64_t vocabulary, const LaunchMode& allowed) {
    const EngineLimits& limits = engine.limits();
    const std::vector<LaunchMode> launch_modes =
        launch_modes_within(engine.runner().is_on_gpu() ? allowed : LaunchMode{false, false});
    std::set<int64_t> batch_sizes;
    for (const int64_t size : kBatchSizes) batch_sizes.insert(std::min(size, limits.sequences));
    DecodeLoad load = bandwidth_ ? kTimedLoad : kEmulatedLoad;
    load.prompt_tokens = std::clamp<int64_t>(limits.context / 4, 1, load.prompt_tokens);
    if (settings_.steps != 0) load.steps = settings_.steps;
    std::vector<Row> rows;
    try {
      for (const int64_t size : batch_sizes) {
        load.sequences = size;
        time_each_pacing(engine, vocabulary, load, launch_modes, rows);
      }
    } catch (...) {
      // What ran before a fault tells which case had it.
      print_decodes(rows);
      throw;
    }
    print_decodes(rows);
    const bool all_same = std::ranges::all_of(rows, [](const Row& row) { return row.same.value_or(true); });
    if (bandwidth_) {
      const int64_t tokens = std::min(kPrefillTokens, limits.context - 1);
      const int64_t repeats = std::min<int64_t>(load.steps, tuner::kMinSamples);
      print({fmt::format("prefill of {}", tokens), tokens, time_prefill(engine, vocabulary, tokens, repeats)});
    }
    if (!all_same) print_note("Graphs or overlap changed a token or a log-probability, which they must not.");
    return all_same ? ExitStatus::success : ExitStatus::failure;
  }

  // Adds a row for each, which says whether it gave the outputs of the first.
  static void time_each_pacing(Engine& engine, int64_t vocabulary, const DecodeLoad& load,
                               const std::vector<LaunchMode>& launch_modes, std::vector<Row>& rows) {
    std::vector<Output> plain;
    for (const LaunchMode& launch_mode : launch_modes) {
      engine.set_launch_mode(launch_mode);
      const DecodeTiming timing = time_decode(engine, vocabulary, load);
      Row row{fmt::format("decode of {}, {}", load.sequences, describe(launch_mode)), load.sequences, timing.step_us};
      row.bytes = timing.bytes;
      row.replays = timing.replays;
      row.launches = timing.launches;
      if (plain.empty()) {
        plain = timing.outputs;
      } else {
        row.same = std::ranges::equal(timing.outputs, plain, same_output);
      }
      rows.push_back(std::move(row));
    }
  }

  // Together, since any of them may raise the roofline of all.
  void print_decodes(const std::vector<Row>& rows) {
    tuner::BestRates best;
    for (const Row& row : rows) best.observe({.bytes = row.bytes}, row.time_us.median);
    for (const Row& row : rows) {
      std::optional<double> fraction;
      if (bandwidth_) {
        const tuner::Roofline::Rates measured{.bytes_per_second = *bandwidth_};
        fraction = best.raise(measured.bound({.bytes = row.bytes})).fraction(row.time_us.median);
      }
      print(row, fraction, JsonObject().add("bytes", row.bytes).add("replays", row.replays));
    }
  }

  void print(const Row& row, std::optional<double> roofline_fraction = {}, JsonObject line = {}) {
    const double rate = static_cast<double>(row.tokens) * 1e6 / row.time_us.median;
    if (settings_.json) {
      line.add("model", settings_.model).add("work", row.work).add("same", row.same);
      if (row.launches) line.add("launches", *row.launches);
      if (bandwidth_) {
        line.add("tokens_per_s", rate).add("time_us", row.time_us.median);
        line.add("interval_us", std::vector{row.time_us.low, row.time_us.high});
        line.add("roofline_fraction", roofline_fraction);
      }
      return print_line(line);
    }
    const char* outputs = row.same.value_or(true) ? "same" : "DIFFERENT";
    if (row.launches) {
      counts_.add({row.work, std::to_string(*row.launches), row.same ? outputs : ""});
      return counts_.print();
    }
    times_.add({row.work, fmt::format("{:.1f}", rate), format_time(row.time_us.median),
                roofline_fraction ? fmt::format("{:.2f}", *roofline_fraction) : "", row.same ? outputs : ""});
    times_.print();
  }

  const SpeedSettings& settings_;
  std::optional<double> bandwidth_;  // none on the emulator
  Table times_{{{"work", 32},
                {"tokens/s", 9, Table::Align::right},
                {"time", 9, Table::Align::right},
                {"roofline", 0, Table::Align::right},
                {"outputs"}}};
  Table counts_{{{"work", 32}, {"launches", 0, Table::Align::right}, {"outputs"}}};
};

}  // namespace

ExitStatus run_speed(const SpeedSettings& settings) { return SpeedCommand(settings).run(); }

}  // namespace tilewright::cli
