#include <filesystem>
#include <optional>
#include <set>

#include "core/files.h"
#include "core/log.h"
#include "jit/jit.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"
#include "tools/cli/problem_options.h"

namespace tilewright::cli {
namespace {

// One binary of a problem.
struct Compiled {
  const Problem& problem;
  const Candidate& candidate;
  const KernelSource& source;
  const Binary& binary;
  std::optional<std::string> file;
};

class CompileCommand final : public Command {
 public:
  std::string_view summary() const override { return "Compiles kernels with the vendor's compiler, with no GPU"; }

  void declare(Options& options) override {
    problems_.declare(options);
    options.text("--target ARCH", target_, "An architecture like sm_90a or gfx942, or a device key").required = true;
    declare_tier(options, plan_options_);
    declare_config(options, plan_options_);
    options.text("--out DIR", out_, "Write each binary to a file in this folder");
    options.json(json_);
    options.example("gemm:m=7,n=2112,k=7168 --target gfx942 --out objects");
    options.example("--model HuggingFaceTB/SmolLM2-135M-Instruct --target sm_90a-132cu-80gb");
  }

  ExitStatus run() override {
    const DeviceInfo card = describe_gpu(target_);
    const std::vector<Problem> problems = problems_.read(card.platform);
    return for_each_problem(problems, [&](const Problem& problem) { compile(problem, card); });
  }

 private:
  void compile(const Problem& problem, const DeviceInfo& card) {
    std::set<std::string> reported;  // buckets often share a binary
    for (const Bucket& bucket : buckets_of(problem, card.target)) {
      const Candidate candidate = first_valid(bucket.problem, card);
      for (const KernelSource& source : candidate.kernel->sources(bucket.problem, candidate.config.params, card)) {
        const auto binary = build(source, card, bucket.problem);
        if (!reported.insert(binary->hash).second) continue;
        const Compiled compiled{problem, candidate, source, *binary, write_out(source, *binary, card)};
        json_ ? print_json(compiled) : print_row(compiled);
      }
    }
  }

  // The rung that a device would try first.
  Candidate first_valid(const Problem& problem, const DeviceInfo& card) {
    std::string reasons = fmt::format("no kernel suits {}", card.name);
    for (Candidate& candidate : list_candidates(problem, card, configs_, plan_options_)) {
      if (candidate.passed_over.empty()) return std::move(candidate);
      if (candidate.rung < Rung::cost_model && !candidate.failed) continue;
      const std::string reason = fmt::format("{}: {}", name_of(candidate.rung), candidate.passed_over);
      if (candidate.failed && !plan_options_.config) {
        warn_once(reason, fmt::format("{} passes over {}\n  problem: {}", card.name, reason, problem.line()));
      }
      reasons += "\n  " + reason;
    }
    problem.refuse(reasons, plan_options_.config ? ErrorKind::invalid_input : ErrorKind::unsupported);
  }

  std::shared_ptr<const Binary> build(const KernelSource& source, const DeviceInfo& card, const Problem& problem) {
    try {
      return jit_.build(source, card);
    } catch (const Error& error) {
      problem.refuse(error.what(), error.kind());
    }
  }

  std::optional<std::string> write_out(const KernelSource& source, const Binary& binary, const DeviceInfo& card) const {
    if (!out_) return std::nullopt;
    const std::string name = fmt::format("{}-{}-{:.12}.{}", source.entry, card.target.arch, binary.hash,
                                         card.platform == Platform::cuda ? "cubin" : "hsaco");
    const std::filesystem::path path = std::filesystem::path(*out_) / name;
    write_file_atomically(path, binary.code);
    return path.string();
  }

  static void print_json(const Compiled& compiled) {
    const auto& [problem, candidate, source, binary, file] = compiled;
    JsonObject line;
    line.add("problem", problem.line()).add("tier", name_of(candidate.kernel->tier())).add("file", file);
    line.add("registers", binary.registers).add("spill_bytes", binary.spill_bytes);
    line.add("shared_bytes", source.shared_bytes).add("seconds", binary.seconds).add("cached", binary.from_cache);
    line.add("entry", source.entry).add("config", candidate.config.text()).add("compiler", binary.compiler);
    line.add("warnings", binary.warnings).print();
  }

  void print_row(const Compiled& compiled) {
    const auto& [problem, candidate, source, binary, file] = compiled;
    table_.add({source.entry, std::string(name_of(candidate.kernel->tier())), std::to_string(binary.registers),
                std::to_string(binary.spill_bytes), std::to_string(source.shared_bytes),
                binary.from_cache ? "cached" : fmt::format("{:.2f}", binary.seconds),
                file ? fmt::format("{} -> {}", problem.line(), *file) : problem.line()});
    table_.print();
    for (const std::string& warning : binary.warnings) warn_once(binary.hash + warning, warning);
  }

  ProblemOptions problems_;
  std::string target_;
  PlanOptions plan_options_;
  std::optional<std::string> out_;
  bool json_ = false;

  Jit jit_;
  ConfigDatabase configs_;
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
