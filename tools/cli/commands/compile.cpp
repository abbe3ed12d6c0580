#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>

#include "backends/cpu/machine.h"
#include "jit/disk_cache.h"
#include "jit/jit.h"
#include "support/files.h"
#include "support/log.h"
#include "tools/cli/command.h"
#include "tools/cli/needed_kernels.h"
#include "tools/cli/options/problems.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {
namespace {

// One binary of a problem.
struct Job {
  const Problem* problem;
  NeededKernel kernel;
};

std::string_view extension_of(Platform platform) {
  if (platform == Platform::emu) return "so";
  return platform == Platform::cuda ? "cubin" : "hsaco";
}

class CompileCommand final : public Command {
 public:
  std::string_view summary() const override { return "Compiles kernels with the vendor's compiler, with no GPU"; }

  void declare(Options& options) override {
    problems_.declare(options);
    options.text("--target ARCH", target_, "An architecture like sm_90a or gfx942, a device key, or emu:ARCH")
        .required = true;
    declare_tier(options, plan_options_);
    declare_config(options, plan_options_);
    options.flag("--fallbacks", fallbacks_, "Compile every rung, for every card of ARCH; --model implies it");
    options.text("--out DIR", out_, "Write the binaries to this folder, which can then serve as the cache");
    options.json(json_);
    options.example("gemm:m=7,n=2112,k=7168 --target gfx942 --out objects");
    options.example("--model HuggingFaceTB/SmolLM2-135M-Instruct --target sm_90a --out cache");
  }

  ExitStatus run() override {
    fallbacks_ = fallbacks_ || problems_.names_model();
    NeededKernels needed(target_, plan_options_, fallbacks_);
    const DeviceInfo& card = needed.card();
    const std::vector<Problem> problems = problems_.read(card.platform);
    std::vector<Job> jobs;
    ExitStatus status = for_each_problem(problems, [&](const Problem& problem) {
      for (NeededKernel& kernel : needed.of(problem)) jobs.push_back({&problem, std::move(kernel)});
    });
    if (out_ && !jobs.empty()) require_writable(*out_);

    std::vector<KernelSource> sources(jobs.size());
    std::ranges::transform(jobs, sources.begin(), [](const Job& job) { return job.kernel.source; });
    const Problem* failed = nullptr;
    jit_.build_ahead(sources, card, cpu::usable_threads(), [&](size_t index) {
      try {
        if (jobs[index].problem != failed) finish(jobs[index], card);
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::io) throw;  // every other write would fail too
        failed = jobs[index].problem;
        status = std::max(status, report_error(error));
      }
    });
    if (out_ && status == ExitStatus::success) print_summary(card);
    return status;
  }

 private:
  static void require_writable(const std::string& folder) {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) fail(ErrorKind::io, "cannot write {}: {}", printable(folder), error.message());
  }

  void finish(const Job& job, const DeviceInfo& card) {
    const std::shared_ptr<const Binary> binary = build(job.kernel, card);
    const std::optional<std::string> file = write_out(job.kernel.source, *binary, card);
    json_ ? print_json(job, *binary, file) : print_row(job, *binary, file);
  }

  std::shared_ptr<const Binary> build(const NeededKernel& kernel, const DeviceInfo& card) {
    try {
      return jit_.build(kernel.source, card);
    } catch (const Error& error) {
      kernel.bucket.refuse(error.what(), error.kind());
    }
  }

  // Twice: as an entry of the cache, and bare, for a disassembler.
  std::optional<std::string> write_out(const KernelSource& source, const Binary& binary, const DeviceInfo& card) {
    if (!out_) return std::nullopt;
    const std::filesystem::path path =
        std::filesystem::path(*out_) /
        fmt::format("{}-{}-{:.12}.{}", source.entry, card.target.arch, binary.hash, extension_of(card.platform));
    if (written_.insert(binary.cache_name).second) {
      write_file_atomically(path, binary.code);
      DiskCache(*out_).import_binary(binary);
      min_driver_ = std::max(min_driver_, binary.min_driver);
    }
    return path.string();
  }

  void print_summary(const DeviceInfo& card) const {
    print_note(fmt::format("Wrote {} binaries for {} to {}, which TILEWRIGHT_CACHE_DIR can name.", written_.size(),
                           card.name, printable(*out_)));
    if (!fallbacks_) print_note(fmt::format("They are the first choices of {}; --fallbacks adds the rest.", card.key));
    if (min_driver_ > 0) {
      print_note(fmt::format("They need a driver for CUDA {} or later.", min_driver_ / 1000));
    }
  }

  static void print_json(const Job& job, const Binary& binary, const std::optional<std::string>& file) {
    const auto& [bucket, candidate, source] = job.kernel;
    JsonObject line;
    line.add("problem", job.problem->line()).add("tier", name_of(candidate.kernel->tier())).add("file", file);
    line.add("registers", binary.registers).add("spill_bytes", binary.spill_bytes);
    line.add("shared_bytes", source.shared_bytes).add("seconds", binary.seconds).add("cached", binary.from_cache);
    line.add("entry", source.entry).add("config", candidate.config.text()).add("compiler", binary.compiler);
    print_line(line.add("warnings", binary.warnings));
  }

  void print_row(const Job& job, const Binary& binary, const std::optional<std::string>& file) {
    const auto& [bucket, candidate, source] = job.kernel;
    table_.add({source.entry, std::string(name_of(candidate.kernel->tier())), std::to_string(binary.registers),
                std::to_string(binary.spill_bytes), std::to_string(source.shared_bytes),
                binary.from_cache ? "cached" : fmt::format("{:.2f}", binary.seconds),
                file ? fmt::format("{} -> {}", job.problem->line(), *file) : job.problem->line()});
    table_.print();
    for (const std::string& warning : binary.warnings) warn_once(binary.hash + warning, warning);
  }

  ProblemOptions problems_;
  std::string target_;
  PlanOptions plan_options_;
  bool fallbacks_ = false;
  std::optional<std::string> out_;
  bool json_ = false;

  Jit jit_;
  std::set<std::string> written_;
  int min_driver_ = 0;
  Table table_{{{"entry", 20},
                {"tier", 8},
                {"registers", 0, Table::Align::right},
                {"spill bytes", 0, Table::Align::right},
                {"shared bytes", 0, Table::Align::right},
                {"seconds", 0, Table::Align::right},
                {"problem"}}};
};

}  // namespace

std::unique_ptr<Command> compile_command() { return std::make_unique<CompileCommand>(); }

}  // namespace tilewright::cli
