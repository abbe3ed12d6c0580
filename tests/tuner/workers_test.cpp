// Whole runs of the tuner, with real worker processes whose GPUs are on paper; see paper_gpu/paper_gpu.cpp.
#include <gmock/gmock.h>

#include <csignal>
#include <fstream>
#include <set>

#include "plan/registry.h"
#include "support/files.h"
#include "tests/support/environment.h"
#include "tuner/cost_guide.h"
#include "tuner/tuner.h"

namespace tilewright::tuner {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using Kind = Outcome::Kind;

struct Note {
  int process;
  std::string device, request, subject;
  size_t source;
};

class TuningInWorkers : public ::testing::Test, public Observer {
 protected:
  TuningInWorkers() {
    for (const Config& config : space.defaults()) {
      if (space.kernel_of(config)->tier() == Tier::matrix) untuned = config;
    }
    // These are tried whatever wins, since a tie keeps the default in the lead.
    std::set<std::string> binaries{binary_of(untuned)};
    for (const Config& config : promising_neighbours(space, untuned, 1)) {
      if (binaries.insert(binary_of(config)).second) neighbours.push_back(config);
    }
  }

  std::string binary_of(const Config& config, size_t source = 0) const {
    return compile_jobs(problem, config, card, {}).at(source).binary;
  }

  void on_outcome(const Outcome& outcome) override { outcomes.push_back(outcome); }
  void on_tick(double) override {}

  void script(std::string_view request, const std::string& config, std::string_view deed) {
    std::ofstream(folder.path() / "script", std::ios::app) << request << " " << config << " " << deed << "\n";
  }

  void run(const std::vector<std::string>& devices = {"cuda:0"}, int64_t buckets = 1) {
    outcomes.clear();
    std::vector<Demand> demands;
    demands.reserve(buckets);
    for (int64_t i = 0; i < buckets; ++i) demands.push_back({problem.with("m", 64 << i)});
    Tuner tuner(devices, workers);
    for (Tuner::Team& team : tuner.teams()) team.tasks = list_tasks(demands, team.info());
    tuner.run(options, *this);
  }

  std::vector<Note> journal(std::string_view request = {}) const {
    std::ifstream lines(folder.path() / "journal");
    std::vector<Note> notes;
    for (Note note; lines >> note.process >> note.device >> note.request >> note.subject >> note.source;) {
      if (request.empty() || note.request == request) notes.push_back(note);
    }
    return notes;
  }

  std::vector<TunedEntry> stored(const std::string& key = describe_gpu("sm_90a").key) const {
    return read_entries({.path = config_path(options.config_folder, key, "gemm")});
  }

  void TearDown() override {
    for (const Note& note : journal()) ASSERT_NE(kill(note.process, 0), 0) << "a worker outlived its run";
  }

  test::TemporaryFolder folder;
  test::ScopedVariable paper_folder{"TW_PAPER_GPU", folder.path()};
  WorkerOptions workers{.program = test::build_folder() / "tests/bin/paper_gpu"};
  TuneOptions options{.config_folder = folder.path() / "configs"};
  Problem problem = parse_problem("gemm:m=64,n=256,k=256");
  DeviceInfo card = describe_gpu("sm_90a");
  SearchSpace space{op_of(problem).kernels(), problem, card};
  Config untuned;
  std::vector<Config> neighbours;  // each with a binary of its own
  std::vector<Outcome> outcomes;
};

TEST_F(TuningInWorkers, StoresTheWinnerWithAllThatTheLadderAsksOfAnEntry) {
  script("sample", neighbours[0].text(), "win");
  run();
  const TunedEntry entry = stored().at(0);
  EXPECT_EQ(entry.config, neighbours[0]);
  EXPECT_EQ(entry.revision, space.kernel_of(untuned)->revision());
  EXPECT_THAT((std::vector{entry.time_us, entry.default_us}), ElementsAre(50, 100));
  EXPECT_EQ(entry.compiler, "paper compiler");
  EXPECT_THAT(journal("verify"), ElementsAre(Field(&Note::subject, neighbours[0].text())));
  EXPECT_DOUBLE_EQ(outcomes.at(0).bound.value().time_us, op_of(problem).work(problem, card.target).bytes / 1e6);
}

TEST_F(TuningInWorkers, TheKernelOfEveryTierCanWinAndIsThenSelected) {
  options.retune = true;
  int winners = 0;
  for (const Kernel* kernel : op_of(problem).kernels()) {
    if (!card.target.supports(kernel->tier()) || !kernel->is_for(problem)) continue;
    write_file_atomically(folder.path() / "script", fmt::format("sample {} win\n", kernel->name()));
    run();
    ConfigDatabase configs(options.config_folder);
    EXPECT_EQ(current_entry(problem, card, configs).value().config.kernel, kernel->name());
    ++winners;
  }
  EXPECT_GE(winners, 2);
}

TEST_F(TuningInWorkers, CompilesEachBinaryOnceAndAwayFromTheDevice) {
  run({"cuda:0"}, 2);
  const std::vector<Note> compiled = journal("compile");
  EXPECT_THAT(compiled, Each(Field(&Note::device, "none")));
  std::set<std::string> binaries;
  for (const Note& note : compiled) {
    binaries.insert(binary_of(Config::parse(note.subject), note.source));
  }
  EXPECT_GT(binaries.size(), 8);
  EXPECT_EQ(binaries.size(), compiled.size());
}

TEST_F(TuningInWorkers, TheDeviceGoesOnMeasuringWhileACompilerHangs) {
  const test::ScopedVariable cores("OMP_NUM_THREADS", "4");
  script("compile", neighbours[0].text(), "hang");
  const auto was_timed = [&](const Config& config) {
    return std::ranges::count(journal("sample"), config.text(), &Note::subject) > 0;
  };
  workers.should_stop = [&] { return was_timed(neighbours.back()); };
  run();
  EXPECT_THAT(outcomes, ElementsAre(Field(&Outcome::kind, Kind::out_of_time)));
  EXPECT_FALSE(was_timed(neighbours[0]));
}

struct Mishap {
  const char* request;
  const char* deed;
  const char* reason;
};

class TuningPastAMishap : public TuningInWorkers, public ::testing::WithParamInterface<Mishap> {};

TEST_P(TuningPastAMishap, LosesThatCandidateAndNothingElse) {
  const Mishap& mishap = GetParam();
  if (std::string_view(mishap.deed) == "hang")
    workers.timeout_seconds = mishap.request == std::string("sample") ? 20 : 3;
  // The victim would be the winner.
  const Config victim = neighbours[0];
  const Config runner_up = neighbours[1];
  script(mishap.request, victim.text(), mishap.deed);
  script("sample", victim.text(), "shine");
  script("sample", runner_up.text(), "win");
  // As winners of nearby shapes, both are certain to be tried.
  ConfigDatabase(options.config_folder).store(card.key, "gemm", {problem.with("n", 512).line(), runner_up});
  ConfigDatabase(options.config_folder).store(card.key, "gemm", {problem.with("n", 128).line(), victim});
  run();
  const std::vector<Rejection>& rejected = outcomes.at(0).result.rejected;
  EXPECT_EQ(rejected.at(0).config, victim);
  EXPECT_THAT(rejected.at(0).reason, HasSubstr(mishap.reason));
  // Configs that differ only in a run-time parameter share their binary, and so its fate.
  for (const Rejection& other : rejected) EXPECT_EQ(binary_of(other.config), binary_of(victim));
  EXPECT_EQ(stored().back().config, runner_up);
}

INSTANTIATE_TEST_SUITE_P(
    , TuningPastAMishap,
    ::testing::Values(Mishap{"compile", "crash", "while compiling, its worker crashed (Segm"},
                      Mishap{"compile", "exit", "exited with status 3"},
                      Mishap{"compile", "hang", "while compiling, its worker gave no answer"},
                      Mishap{"sample", "crash", "its worker crashed (Segmentation fault)"},
                      Mishap{"sample", "fault", "an illegal address"}, Mishap{"sample", "damage", "crashed"},
                      Mishap{"sample", "hang", "gave no answer"}, Mishap{"verify", "crash", "crashed"},
                      Mishap{"verify", "hang", "gave no answer"}, Mishap{"verify", "err", "row 3 is off"}),
    [](const auto& each) { return fmt::format("{}_{}", each.param.request, each.param.deed); });

TEST_F(TuningInWorkers, ADefaultThatCrashesTheCompilerIsReplacedByAConfigThatWorks) {
  script("compile", untuned.text(), "crash");
  run();
  EXPECT_THAT(outcomes.at(0).result.rejected, Contains(Field(&Rejection::config, untuned)));
  EXPECT_NE(stored().at(0).config, untuned);
}

TEST_F(TuningInWorkers, AProblemThatKillsItsWorkerFailsAlone) {
  script("load", problem.line(), "crash");
  run({"cuda:0"}, 2);
  EXPECT_THAT(outcomes, ElementsAre(Field(&Outcome::kind, Kind::failed), Field(&Outcome::kind, Kind::tuned)));
}

TEST_F(TuningInWorkers, DevicesOfOneKindShareTheBucketsAndAnotherKindTunesThemAll) {
  script("load", "*", "dawdle");
  run({"cuda:0", "cuda:1", "cuda:2"}, 4);
  std::map<std::string, int> loads;
  for (const Note& note : journal("load")) ++loads[note.device];
  EXPECT_EQ(loads["cuda:0"] + loads["cuda:1"], 4);
  EXPECT_GT(loads["cuda:0"] * loads["cuda:1"], 0);
  EXPECT_THAT(stored(), SizeIs(4));
  EXPECT_THAT(stored(describe_gpu("sm_80").key), SizeIs(4));
}

TEST_F(TuningInWorkers, ADeviceThatIsLostLeavesItsWorkToTheOthers) {
  script("load", "*", "unplug");
  script("verify", "*", "dawdle");
  run({"cuda:1", "cuda:0"}, 4);
  EXPECT_THAT(outcomes, AllOf(SizeIs(4), Each(Field(&Outcome::kind, Kind::tuned))));
  EXPECT_THAT(stored(), SizeIs(4));
}

TEST_F(TuningInWorkers, ResumesPastWhatIsStoredUnlessItsKernelHasChanged) {
  run();
  run({"cuda:0"}, 2);
  EXPECT_THAT(outcomes, ElementsAre(Field(&Outcome::kind, Kind::found), Field(&Outcome::kind, Kind::tuned)));
  EXPECT_THAT(journal("load"), SizeIs(2));

  TunedEntry older = stored().at(0);
  --older.revision;
  ConfigDatabase(options.config_folder).store(card.key, "gemm", older);
  run();
  EXPECT_THAT(outcomes, ElementsAre(Field(&Outcome::kind, Kind::tuned)));
}

TEST_F(TuningInWorkers, AHangDoesNotHoldARunFarPastItsBudget) {
  script("load", problem.with("m", 128).line(), "hang");
  options.budget_seconds = 3;
  run({"cuda:0"}, 2);
  EXPECT_THAT(outcomes, ElementsAre(Field(&Outcome::kind, Kind::tuned), Field(&Outcome::kind, Kind::out_of_time)));
}

TEST_F(TuningInWorkers, SaysWhenAWorkerCannotStart) {
  workers.program = folder.path() / "absent";
  EXPECT_THAT(test::error_of([&] { run(); }), AllOf(HasSubstr("cannot start"), HasSubstr("absent")));
  EXPECT_THAT(outcomes, IsEmpty());
}

}  // namespace
}  // namespace tilewright::tuner
