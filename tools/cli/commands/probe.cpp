#include <filesystem>

#include "backends/emu/emu_device.h"
#include "backends/open_device.h"
#include "probes/probe.h"
#include "probes/recording.h"
#include "support/error.h"
#include "tools/cli/command.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {
namespace {

struct Outcome {
  std::optional<bool> ok;  // empty if there was nothing to compare with
  std::optional<std::string> error;
};

class ProbeCommand final : public Command {
 public:
  std::string_view summary() const override { return "Compares a GPU's primitives with the emulator's"; }

  void declare(Options& options) override {
    options.device(device_name_);
    options.text("--record FILE", record_path_, "Write each probe's inputs and outputs to FILE");
    options.text("--against FILE", against_path_,
                 "Replay a recording and compare with it; the device is then its emulator unless one is named");
    options.json(json_);
    options.example("--device cuda:0 --record probes.json");
    options.example("--against probes.json");
  }

  ExitStatus run() override {
    if (against_path_) replayed_ = ProbeRecording::read(*against_path_);
    open_devices();
    recording_ = {device_->info().target.arch, device_->info().label};

    ExitStatus status = ExitStatus::success;
    for (const PrimitiveProbe& probe : probes_for(device_->info().target)) {
      const Outcome outcome = attempt(probe);
      show(probe, outcome);
      if (outcome.error) status = ExitStatus::failure;
      // After each probe, since the next may hang the card.
      if (record_path_ && !recording_.runs.empty()) recording_.write(*record_path_);
    }
    return status;
  }

 private:
  void open_devices() {
    device_ = open_device(replayed_ && device_name_.empty() ? "emu:" + replayed_->arch : device_name_);
    const DeviceInfo& info = device_->info();
    if (info.platform == Platform::cpu) {
      fail(ErrorKind::invalid_input, "cpu has no primitives to probe; name a GPU or an emulator with --device");
    }
    if (!replayed_) return open_emulator();
    if (replayed_->arch != info.target.arch) {
      fail(ErrorKind::invalid_input, "{} was recorded on {}, but {} is {}", printable(*against_path_), replayed_->arch,
           info.name, info.target.arch);
    }
    std::error_code ignored;
    if (record_path_ && std::filesystem::equivalent(*record_path_, *against_path_, ignored)) {
      fail(ErrorKind::invalid_input, "--record would overwrite the recording that --against names");
    }
  }

  // A GPU machine may have no host compiler. A recording is still worth having, to be replayed elsewhere.
  void open_emulator() {
    auto emulator = open_emu_device(device_->info().target);
    try {
      jit_.build(probes_for(emulator->info().target).front().source, emulator->info());
      emulator_ = std::move(emulator);
    } catch (const Error& error) {
      if (!record_path_ || device_->info().platform == Platform::emu) throw;
      print_note(fmt::format("{}\nRecording only; replay the file elsewhere with --against", error.what()));
    }
    if (device_->info().platform == Platform::emu) print_note("The emulator is only being compared with itself");
  }

  Outcome attempt(const PrimitiveProbe& probe) {
    try {
      return replayed_ ? replay(probe) : compare_with_emulator(probe);
    } catch (const Error& error) {
      // With no compiler, every probe would say the same.
      if (error.kind() == ErrorKind::unsupported) throw;
      return {false, error.what()};
    }
  }

  Outcome compare_with_emulator(const PrimitiveProbe& probe) {
    const ProbeRecording::Run& run = run_on_device(probe, probe.seeded_inputs());
    if (!emulator_) return {};
    return compare(probe, run, probe.run(*emulator_, jit_, run.inputs), "the emulator");
  }

  Outcome replay(const PrimitiveProbe& probe) {
    const auto found = replayed_->runs.find(probe.name);
    if (found == replayed_->runs.end()) return {};
    return compare(probe, run_on_device(probe, found->second.inputs), found->second.outputs, "the recording");
  }

  const ProbeRecording::Run& run_on_device(const PrimitiveProbe& probe, const ProbeWords& inputs) {
    ProbeRecording::Run run{inputs, probe.run(*device_, jit_, inputs)};
    return recording_.runs[probe.name] = std::move(run);
  }

  static Outcome compare(const PrimitiveProbe& probe, const ProbeRecording::Run& run, const ProbeWords& expected,
                         std::string_view oracle) {
    auto mismatch = probe.find_mismatch(run.inputs, run.outputs, expected, oracle);
    return {!mismatch, std::move(mismatch)};
  }

  void show(const PrimitiveProbe& probe, const Outcome& outcome) const {
    if (json_)
      return print_line(JsonObject().add("probe", probe.name).add("ok", outcome.ok).add("error", outcome.error));
    const char* uncompared = replayed_ ? "not in the recording" : "recorded";
    const std::string verdict = outcome.error ? "FAILED: " + *outcome.error : outcome.ok ? "ok" : uncompared;
    print_line(fmt::format("{:<28}{}", probe.name, verdict));
  }

  std::string device_name_;
  std::optional<std::string> record_path_;
  std::optional<std::string> against_path_;
  bool json_ = false;

  Jit jit_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Device> emulator_;
  std::optional<ProbeRecording> replayed_;
  ProbeRecording recording_;
};

}  // namespace

std::unique_ptr<Command> probe_command() { return std::make_unique<ProbeCommand>(); }

}  // namespace tilewright::cli
