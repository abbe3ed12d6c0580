#include "configs/database.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "configs/misses.h"
#include "core/device_info.h"
#include "support/files.h"
#include "support/log.h"
#include "support/strings.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

namespace fs = std::filesystem;
using test::error_of;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

constexpr std::string_view kCard = "sm_90a-132cu-80gb";

// The problems here are "CLASS/M/N", where M weighs 2 and N weighs 1.
std::optional<LookupKey> read_key(const std::string& line) {
  const auto parts = split(line, '/');
  if (parts.size() != 3) return std::nullopt;
  return LookupKey{std::string(parts[0]), {{*parse_integer(parts[1]), 2}, {*parse_integer(parts[2]), 1}}};
}

TunedEntry entry(const std::string& problem, const std::string& kernel, double time_us = 1, int revision = 1) {
  return {problem, {kernel, {{"tile", 64}}}, revision, time_us, 2 * time_us, "NVRTC 13.0"};
}

std::string file_with(std::string_view entries) { return fmt::format(R"({{"format": 1, "entries": [{}]}})", entries); }

class Configs : public ::testing::Test {
 protected:
  void SetUp() override {
    set_log_sink([this](LogLevel, const std::string& message) { warnings.push_back(message); });
  }
  void TearDown() override { set_log_sink({}); }

  static std::vector<std::string> found_in(ConfigDatabase& source, const std::string& problem, std::string_view key) {
    std::vector<std::string> found;
    for (const TunedMatch& match : source.lookup(key, "gemm", *read_key(problem), read_key)) {
      found.push_back(fmt::format("{} {}", name_of(match.rung), match.entry.config.kernel));
    }
    return found;
  }
  std::vector<std::string> found(const std::string& problem, std::string_view key = kCard) {
    return found_in(database, problem, key);
  }
  void store(const TunedEntry& tuned, std::string_view key = kCard) { database.store(key, "gemm", tuned); }

  test::TemporaryFolder folder;
  fs::path file = folder.path() / kCard / "gemm.json";
  ConfigDatabase database{folder.path(), {}};
  std::vector<std::string> warnings;
};

TEST_F(Configs, RanksTheRungsAndThenTheDistance) {
  store(entry("bf16/16/512", "other_card"), "sm_90a-114cu-80gb");
  store(entry("bf16/32/512", "twice_m"));
  store(entry("bf16/16/1024", "twice_n"));
  store(entry("bf16/16/512", "same"));
  EXPECT_THAT(found("bf16/16/512"),
              ElementsAre("exact same", "nearest_shape twice_n", "nearest_shape twice_m", "same_arch other_card"));
  EXPECT_DOUBLE_EQ(database.lookup(kCard, "gemm", *read_key("bf16/64/256"), read_key).front().distance, 3);
}

TEST_F(Configs, GivesOnlyTheNearestFewOfARung) {
  for (const int n : {900, 520, 800, 600, 700}) store(entry(fmt::format("bf16/16/{}", n), fmt::format("n{}", n)));
  EXPECT_THAT(found("bf16/16/512"), ElementsAre("nearest_shape n520", "nearest_shape n600", "nearest_shape n700"));
}

TEST_F(Configs, SkipsWhatIsTooFarOrForAnotherLayoutOpOrArchitecture) {
  store(entry("bf16/128/512", "far"));
  store(entry("bf16,align=2/16/512", "other_layout"));
  store(entry("bf16/16/512", "other_arch"), "sm_80-108cu-80gb");
  database.store(kCard, "decode", entry("bf16/16/512", "other_op"));
  store(entry("unreadable", "from_a_later_version"));
  EXPECT_THAT(found("bf16/16/512"), IsEmpty());
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Configs, FindsACardByItsKeyWhateverItCallsItself) {
  const std::string key = gpu_key("gfx90a", 104, int64_t{64} << 30);
  const fs::path path = database.store(key, "gemm", entry("bf16/1/512", "tuned"), "AMD Instinct MI250X/MI250");
  EXPECT_EQ(path, folder.path() / "gfx90a-104cu-64gb/gemm.json");
  EXPECT_THAT(read_file(path), HasSubstr(R"("label": "AMD Instinct MI250X/MI250")"));
  EXPECT_THAT(found("bf16/1/512", gpu_key("gfx90a", 104, int64_t{65520} << 20)), ElementsAre("exact tuned"));
}

TEST_F(Configs, ASliceOfACardFallsToSameArch) {
  store(entry("bf16/1/512", "tuned"));
  EXPECT_THAT(found("bf16/1/512", gpu_key("sm_90a", 60, int64_t{40} << 30)), ElementsAre("same_arch tuned"));
}

TEST_F(Configs, TheUsersEntriesWinTiesWithShippedOnes) {
  const std::string text = file_with(R"({"problem": "bf16/1/512", "kernel": "shipped", "params": {}})");
  const std::vector<EmbeddedFile> shipped{{"tuned_configs/sm_90a-132cu-80gb/gemm.json", text}};
  ConfigDatabase both(folder.path(), shipped);
  EXPECT_THAT(found_in(both, "bf16/1/512", kCard), ElementsAre("exact shipped"));
  both.store(kCard, "gemm", entry("bf16/1/512", "users"));
  EXPECT_THAT(found_in(both, "bf16/1/512", kCard), ElementsAre("exact users", "exact shipped"));
}

TEST_F(Configs, TheNewerOfTwoEntriesInABucketComesFirst) {
  store(entry("bf16/01/512", "older"));
  store(entry("bf16/1/512", "newer"));
  EXPECT_THAT(found("bf16/1/512"), ElementsAre("exact newer", "exact older"));
}

TEST_F(Configs, WritesFormatOne) {
  database.store(kCard, "gemm", entry("bf16/1/512", "first"), "H100");
  store(entry("bf16/2/512", "second", 1.23456));
  store(entry("bf16/1/512", "third"));
  EXPECT_EQ(read_file(file), R"({
  "format": 1,
  "label": "H100",
  "entries": [
    {"problem":"bf16/2/512","kernel":"second","revision":1,"params":{"tile":64},"time_us":1.235,"default_us":2.469,)"
                             R"("compiler":"NVRTC 13.0"},
    {"problem":"bf16/1/512","kernel":"third","revision":1,"params":{"tile":64},"time_us":1.0,"default_us":2.0,)"
                             R"("compiler":"NVRTC 13.0"}
  ]
}
)");
}

TEST_F(Configs, AWriteKeepsUnknownFieldsAndStaleEntries) {
  const std::string stale = R"({"problem":"later:x=1","kernel":"unknown","params":{"new":3},"watts":[300,310]})";
  write_file_atomically(file, R"({"note": {"by": "Zoë"}, "format": 1, "entries": [)" + stale + "]}");
  store(entry("bf16/1/512", "tuned"));
  EXPECT_THAT(read_file(file), AllOf(HasSubstr(stale), HasSubstr(R"("note": {"by":"Zoë"})"), HasSubstr("tuned")));
}

TEST_F(Configs, ReadsAFileThatWasEditedByHand) {
  write_file_atomically(file,
                        "\xef\xbb\xbf\r\n" + file_with("\r\n{ \"params\" : {\"Tile\": 64.0},\t\"kernel\": \"Mine\","
                                                       "\"problem\": \" BF16 / 1 / 512 \"}\r\n"));
  const std::vector<TunedEntry> entries = read_entries({.path = file});
  ASSERT_EQ(entries.size(), 1);
  EXPECT_EQ(entries[0].config.text(), "mine:tile=64");
  store(entry("bf16/1/512", "tuned"));
  EXPECT_EQ(read_entries({.path = file}).size(), 1) << "it is the same problem, so it is replaced";
}

TEST_F(Configs, SkipsADamagedOrNewerFileWithAWarningAndNeverOverwritesIt) {
  const std::string start = R"({"problem": "bf16/1/512", "kernel": "k")";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "unexpected end of input"},
      {"{\"format\": 1,\n\"entries\": [{\"prob", "line 2"},
      {R"({"format": 2, "entries": {}})", "it is in format 2, and this version of Tilewright reads format 1"},
      {R"({"1": {"BLOCK_SIZE_M": 16}})", "line 1: format is missing"},
      {"[]", "the JSON is a list; expected an object"},
      {R"({"format": 1, "entries": 3})", "entries is 3; expected a list"},
      {file_with(start + "}"), "line 1: entries[0].params is missing"},
      {file_with(start + R"(, "params": {"tile": "64"}})"), "entries[0].params.tile is '64'; expected an integer"},
      {file_with(start + R"(, "params": {"tile": 1.5}})"), "tile is 1.5; expected an integer"},
      {file_with(start + R"(, "params": {"tile": 1, "tile": 2}})"), "'tile' is given twice"},
      {file_with(start + R"(, "params": {}, "time_us": -1})"), "time_us is -1"},
      {std::string(100000, '['), "nested"}};
  store(entry("bf16/1/512", "healthy"), "sm_90a-114cu-80gb");
  int variant = 0;
  for (const auto& [text, cause] : cases) {
    // A warning is given once, so each case has a file of its own.
    const std::string key = fmt::format("sm_90a-{}cu-80gb", ++variant);
    const fs::path path = folder.path() / key / "gemm.json";
    write_file_atomically(path, text);
    ConfigDatabase fresh(folder.path(), {});
    const auto names_file_and_cause = AllOf(HasSubstr(path.string()), HasSubstr(cause));
    EXPECT_THAT(found_in(fresh, "bf16/1/512", key), ElementsAre("same_arch healthy"));
    EXPECT_THAT(std::exchange(warnings, {}), ElementsAre(names_file_and_cause));
    EXPECT_THAT(error_of([&] { store(entry("bf16/1/512", "tuned"), key); }), names_file_and_cause);
    EXPECT_THAT(error_of([&] { database.require_writable(key, "gemm"); }), names_file_and_cause);
    EXPECT_EQ(read_file(path), text);
  }
}

TEST_F(Configs, WithNoFolderLooksUpNothingAndRefusesToStore) {
  ConfigDatabase missing(folder.path() / "missing", {});
  ConfigDatabase homeless({}, {});
  EXPECT_THAT(found_in(missing, "bf16/1/512", kCard), IsEmpty());
  EXPECT_THAT(found_in(homeless, "bf16/1/512", kCard), IsEmpty());
  EXPECT_THAT(warnings, IsEmpty());
  EXPECT_FALSE(fs::exists(folder.path() / "missing"));
  EXPECT_THAT(error_of([&] { homeless.store(kCard, "gemm", entry("a/1/1", "k")); }),
              HasSubstr("TILEWRIGHT_CONFIG_DIR"));
}

TEST_F(Configs, RefusesAKeyThatLeadsOutOfTheFolder) {
  for (const char* key : {"..", "a/b", ""}) {
    EXPECT_THAT(error_of([&] { store(entry("bf16/1/512", "tuned"), key); }), HasSubstr("can't name a device"));
  }
}

TEST_F(Configs, WritesThroughALink) {
  const fs::path target = folder.path() / "elsewhere.txt";
  write_file_atomically(target, file_with(""));
  fs::create_directories(file.parent_path());
  fs::create_symlink(target, file);
  store(entry("bf16/1/512", "tuned"));
  EXPECT_TRUE(fs::is_symlink(file));
  EXPECT_THAT(read_file(target), HasSubstr("tuned"));
}

TEST_F(Configs, ProcessesAndThreadsThatWriteAtOnceLoseNothing) {
  constexpr int kProcesses = 3;
  constexpr int kEntriesEach = 10;
  const auto write = [&](int writer) {
    for (int n = 1; n <= kEntriesEach; ++n) store(entry(fmt::format("bf16/{}/{}", writer + 1, n), "tuned"));
  };
  std::vector<pid_t> children;
  for (int process = 0; process < kProcesses; ++process) {
    if (children.emplace_back(fork()) != 0) continue;
    std::thread other(write, 2 * process);
    write(2 * process + 1);
    other.join();
    std::_Exit(0);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(read_entries({.path = file}).size(), 2 * kProcesses * kEntriesEach);
}

TEST_F(Configs, MergingPrefersALaterRevisionAndThenTheFasterEntry) {
  const fs::path other = folder.path() / "other/gemm.json";
  for (const char* problem : {"a/1/1", "a/2/1", "a/3/1", "a/4/1"}) store(entry(problem, "k", 10, 2));
  for (const TunedEntry& tuned : {entry("a/1/1", "k", 9, 2), entry("a/2/1", "k", 11, 2), entry("a/3/1", "k", 12, 3),
                                  entry("a/4/1", "k", 8, 1), entry("a/5/1", "k", 13, 2)}) {
    store_entry(other, tuned, "H100");
  }
  const MergeCounts counts = merge_entries({.path = other}, file);
  EXPECT_THAT((std::vector{counts.added, counts.replaced, counts.kept}), ElementsAre(1, 2, 2));
  std::map<std::string, double> times;
  for (const TunedEntry& tuned : read_entries({.path = file})) times[tuned.problem] = tuned.time_us;
  EXPECT_EQ(times, (decltype(times){{"a/1/1", 9}, {"a/2/1", 10}, {"a/3/1", 12}, {"a/4/1", 10}, {"a/5/1", 13}}));
  EXPECT_THAT(read_file(file), HasSubstr("H100"));
}

TEST_F(Configs, RecordsEachMissOnceAfterWhatTheFileHolds) {
  const fs::path misses = folder.path() / "misses.txt";
  write_file_atomically(misses, "earlier\n");
  const test::ScopedVariable variable("TILEWRIGHT_RECORD_MISSES", misses.string());
  for (const char* line : {"first", "second", "first"}) record_miss(line);
  EXPECT_EQ(read_file(misses), "earlier\nfirst\nsecond\n");
}

TEST_F(Configs, AMissThatCannotBeRecordedIsOneWarning) {
  const test::ScopedVariable variable("TILEWRIGHT_RECORD_MISSES", (folder.path() / "no/misses.txt").string());
  for (const char* line : {"first", "second"}) record_miss(line);
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("no/misses.txt"), Not(HasSubstr("first")))));
}

}  // namespace
}  // namespace tilewright
