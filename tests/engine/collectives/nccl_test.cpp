#include "engine/collectives/nccl.h"

#include <gmock/gmock.h>

#include <future>
#include <thread>

#include "backends/cuda/cuda_driver.h"
#include "backends/hip/hip_driver.h"
#include "engine/collectives/collective_check.h"
#include "support/log.h"
#include "support/shared_library.h"
#include "tests/backends/gpu/mock.h"
#include "tests/engine/collectives/mock.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

using test::error_of;
using test::ScopedVariable;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Kind = Collective;
using Parts = CollectiveCase::Parts;

void on_threads(int count, const std::function<void(int)>& action) {
  std::vector<std::future<void>> threads;
  threads.reserve(count);
  for (int r = 0; r < count; ++r) threads.push_back(std::async(std::launch::async, action, r));
  for (std::future<void>& thread : threads) thread.get();
}

int64_t thread_count() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

// Its parameter is "cuda" or "hip". Every test ends by checking that nothing leaked and that nothing was misused.
class MockNccl : public ::testing::TestWithParam<std::string> {
 protected:
  MockNccl() {
    EntryPoint<test::Mock*()> get_state;
    SharedLibrary(driver_path_).bind(get_state, "mock_state");
    SharedLibrary(library_path_).bind(take_record_, "take_nccl_record");
    driver_ = get_state.call();
    *driver_ = {.cards = test::Mock::kMaxCards};
  }

  void TearDown() override {
    communicators_.clear();
    devices_.clear();
    const test::NcclRecord record = take_record();
    EXPECT_THAT(record.misuses, IsEmpty());
    EXPECT_EQ(record.communicators, 0);
    EXPECT_THAT(driver_->misuses, IsEmpty());
    EXPECT_EQ(driver_->objects.size(), 0);
  }

  static std::string pick(const char* cuda, const char* hip) { return GetParam() == "cuda" ? cuda : hip; }

  test::NcclRecord take_record() const {
    test::NcclRecord record;
    take_record_.call(&record);
    return record;
  }

  // The cards come in reverse, so that no rank is on the one that its thread starts with.
  void open(int ranks) {
    const auto driver = GetParam() == "cuda" ? load_cuda_driver(driver_path_) : load_hip_driver(driver_path_);
    for (int r = 0; r < ranks; ++r) devices_.push_back(driver->open(driver->device_count() - 1 - r));
  }

  void connect(int ranks) {
    open(ranks);
    const Nccl nccl(devices_[0]->info());
    const std::string id = nccl.new_id();
    communicators_.resize(ranks);
    on_threads(ranks, [&](int r) { communicators_[r] = nccl.connect(*devices_[r], id, ranks, r); });
  }

  std::string failure_of(const CollectiveCase& checked) const {
    const int ranks = static_cast<int>(devices_.size());
    std::vector<CollectiveCheck::Verdict> verdicts(ranks);
    on_threads(ranks, [&](int r) {
      verdicts[r] = CollectiveCheck(checked, *devices_[r], *communicators_[r], ranks, r).run();
    });
    return failure_among(verdicts);
  }

  void expect_every_case_to_pass(int64_t bytes, bool from_graph) const {
    for (const CollectiveCase& checked : collective_cases(bytes, from_graph)) {
      EXPECT_EQ(failure_of(checked), "") << name_of(checked.kind) << " " << name_of(checked.parts) << " on "
                                         << devices_.size() << " ranks";
    }
  }

  std::filesystem::path folder_ = test::build_folder() / "tests/mocks";
  std::filesystem::path driver_path_ = folder_ / pick("libcuda.so.1", "libamdhip64.so.6");
  std::filesystem::path library_path_ = folder_ / pick("libnccl.so.2", "librccl.so.1");
  std::string variable_ = pick("TILEWRIGHT_NCCL", "TILEWRIGHT_RCCL");
  ScopedVariable named_{variable_, library_path_};
  ScopedVariable connects_lazily_{"NCCL_RUNTIME_CONNECT", std::nullopt};
  EntryPoint<void(test::NcclRecord*)> take_record_;
  test::Mock* driver_;
  std::vector<std::unique_ptr<Device>> devices_;
  std::vector<std::unique_ptr<Communicator>> communicators_;
};
INSTANTIATE_TEST_SUITE_P(Vendors, MockNccl, ::testing::Values("cuda", "hip"),
                         [](const auto& test) { return test.param; });

TEST_P(MockNccl, EveryCollectiveMatchesTheOracleDirectlyAndFromAGraph) {
  for (const int ranks : {1, 2, 3, 8}) {
    connect(ranks);
    EXPECT_TRUE(communicators_[0]->can_be_captured());
    for (const bool from_graph : {false, true}) expect_every_case_to_pass(2000, from_graph);
    communicators_.clear();
    devices_.clear();
  }
}

TEST_P(MockNccl, NothingIsConnectedAfterTheStart) {
  connect(3);
  const int connections = take_record().connections;
  EXPECT_GT(connections, 0);
  for (const int64_t bytes : {2, 50000}) expect_every_case_to_pass(bytes, false);
  EXPECT_EQ(take_record().connections, connections);
}

TEST_P(MockNccl, EvenSlicesTakeOneCallAndEmptyPartsNone) {
  connect(3);
  take_record();
  const auto calls_of = [&](Kind kind, Parts parts) {
    EXPECT_EQ(failure_of({.kind = kind, .parts = parts, .bytes = 600}), "");
    const test::NcclRecord record = take_record();
    EXPECT_THAT(record.misuses, IsEmpty());
    return record.calls;
  };
  EXPECT_THAT(calls_of(Kind::all_gather, Parts::equal), ElementsAre("ncclAllGather"));
  EXPECT_THAT(calls_of(Kind::reduce_scatter, Parts::equal), ElementsAre("ncclReduceScatter"));
  EXPECT_THAT(calls_of(Kind::all_gather, Parts::single), ElementsAre("ncclBroadcast"));
  EXPECT_THAT(calls_of(Kind::reduce_scatter, Parts::spaced), ElementsAre("ncclReduce", "ncclReduce", "ncclReduce"));
  EXPECT_THAT(calls_of(Kind::all_to_all, Parts::single), ElementsAre("ncclRecv"));
  for (const Kind kind : {Kind::all_reduce, Kind::reduce_scatter, Kind::all_gather, Kind::all_to_all}) {
    EXPECT_THAT(calls_of(kind, Parts::empty), IsEmpty());
  }
}

TEST_P(MockNccl, CopiesTakeAnyTypeAndSumsOnlyHalves) {
  connect(2);
  on_threads(2, [&](int r) {
    Device& device = *devices_[r];
    const OwnedStream stream(device);
    const DeviceBuffer memory(device, 8);
    std::string text = r == 0 ? "abcd----" : "----xyz-";
    device.copy_to_device(memory.data(), text.data(), text.size(), stream.get());
    const std::array parts{Tensor::dense(memory.data(), DType::int32, {1}),
                           Tensor::dense(memory.data() + 4, DType::e4m3fn, {1, 3})};
    communicators_[r]->all_gather(parts, stream.get());
    device.copy_to_host(text.data(), memory.data(), text.size(), stream.get());
    EXPECT_EQ(text, "abcdxyz-");
    EXPECT_THAT(error_of([&] { communicators_[r]->all_reduce(parts[0], nullptr); }), HasSubstr("not int32[1]"));
    EXPECT_THAT(error_of([&] { communicators_[r]->all_gather({parts.data(), 1}, nullptr); }), HasSubstr("has 1 parts"));
  });
}

TEST_P(MockNccl, AGroupAndAllRanksTakeTurnsInOneGraph) {
  connect(4);
  const Nccl nccl(devices_[0]->info());
  const std::array ids{nccl.new_id(), nccl.new_id()};
  on_threads(4, [&](int r) {
    Device& device = *devices_[r];
    const auto group = nccl.connect(device, ids.at(r / 2), 2, r % 2);
    const OwnedStream stream(device);
    const DeviceBuffer memory(device, 2);
    const Tensor value = Tensor::dense(memory.data(), DType::bf16, {1});
    const auto graph = device.capture(stream.get(), [&] {
      group->all_reduce(value, stream.get());
      communicators_[r]->all_reduce(value, stream.get());
    });
    uint16_t bits = 0;
    store_value(DType::bf16, &bits, r + 1);
    device.copy_to_device(memory.data(), &bits, 2, stream.get());
    graph->replay(stream.get());
    group->all_reduce(value, stream.get());
    graph->replay(stream.get());
    device.copy_to_host(&bits, memory.data(), 2, stream.get());
    EXPECT_EQ(load_value(DType::bf16, &bits), (1 + 2 + 3 + 4) * 2 * 2 * 8);
  });
}

TEST_P(MockNccl, AFailedCallIsNamedAndLeavesTheThreadAsItWas) {
  open(1);
  const Nccl nccl(devices_[0]->info());
  for (const std::string call : {"ncclCommInitRank", "ncclAllReduce", "ncclAllGather", "ncclSend", "ncclRecv"}) {
    const ScopedVariable fault("TW_MOCK_NCCL_FAULT", call + " fails");
    EXPECT_THAT(error_of([&] { nccl.connect(*devices_[0], nccl.new_id(), 1, 0); }),
                AllOf(HasSubstr("rank 0 of 1 on " + GetParam() + ":7: " + call),
                      HasSubstr("failed with unhandled system error: the cable is loose\n"),
                      HasSubstr(library_path_.string())));
    driver_->queued.clear();
  }
  communicators_.push_back(nccl.connect(*devices_[0], nccl.new_id(), 1, 0));
  EXPECT_EQ(
      CollectiveCheck({.kind = Kind::all_to_all, .bytes = 64}, *devices_[0], *communicators_[0], 1, 0).run().failure,
      "");
  EXPECT_THAT(driver_->context_stack, IsEmpty());
  EXPECT_EQ(driver_->hip_device, 0);
}

TEST_P(MockNccl, TheCheckNoticesEachCallThatGoesWrong) {
  connect(3);
  const std::vector<std::tuple<std::string, Kind, Parts>> calls{
      {"ncclAllReduce", Kind::all_reduce, Parts::equal},    {"ncclReduceScatter", Kind::reduce_scatter, Parts::equal},
      {"ncclReduce", Kind::reduce_scatter, Parts::unequal}, {"ncclAllGather", Kind::all_gather, Parts::equal},
      {"ncclBroadcast", Kind::all_gather, Parts::single},   {"ncclRecv", Kind::all_to_all, Parts::spaced}};
  for (const auto& [call, kind, parts] : calls) {
    const ScopedVariable fault("TW_MOCK_NCCL_FAULT", call + " corrupts");
    EXPECT_THAT(failure_of({.kind = kind, .parts = parts, .bytes = 600}), HasSubstr("on rank 2 is")) << call;
  }
  EXPECT_EQ(failure_among({{.digest = "a"}, {.digest = "a"}, {.digest = "b"}}),
            "ranks 0 and 2 got sums with different bits");
}

TEST_P(MockNccl, TheMockNoticesRanksThatDisagree) {
  connect(2);
  on_threads(2, [&](int r) {
    const OwnedStream stream(*devices_[r]);
    const DeviceBuffer memory(*devices_[r], 8);
    communicators_[r]->all_reduce(Tensor::dense(memory.data(), DType::bf16, {r + 1}), stream.get());
    devices_[r]->synchronize(stream.get());
  });
  EXPECT_THAT(take_record().misuses,
              ElementsAre(HasSubstr("bytes of type 9 meets"), HasSubstr("bytes of type 9 meets")));
}

TEST_P(MockNccl, TwoRanksOnOneCardAreRefused) {
  open(1);
  const Nccl nccl(devices_[0]->info());
  const std::string id = nccl.new_id();
  on_threads(2, [&](int r) {
    EXPECT_THAT(error_of([&] { nccl.connect(*devices_[0], id, 2, r); }), HasSubstr("Duplicate GPU"));
  });
  EXPECT_THAT(take_record().misuses, Each("Duplicate GPU detected"));
}

TEST_P(MockNccl, ClosingNeedsNoPeerAndOutwaitsNoGraph) {
  connect(2);
  communicators_[1].reset();
  Device& device = *devices_[0];
  const OwnedStream stream(device);
  const DeviceBuffer memory(device, 2);
  auto graph = device.capture(stream.get(), [&] {
    communicators_[0]->all_reduce(Tensor::dense(memory.data(), DType::bf16, {1}), stream.get());
  });
  std::string warning;
  set_log_sink([&](LogLevel, const std::string& message) { warning = message; });
  communicators_[0].reset();
  set_log_sink({});
  EXPECT_THAT(warning, HasSubstr("ncclCommAbort has not returned in 5 s"));
  const int64_t with_the_one_left_behind = thread_count();
  graph.reset();
  while (thread_count() == with_the_one_left_behind) std::this_thread::yield();
}

TEST_P(MockNccl, RefusesABadIdOrRank) {
  open(1);
  const Nccl nccl(devices_[0]->info());
  EXPECT_EQ(nccl.describe(), pick("NCCL 2.28.3", "RCCL 2.28.3"));
  EXPECT_THAT(error_of([&] { nccl.connect(*devices_[0], "short", 1, 0); }), HasSubstr("has 128 bytes, not 5"));
  EXPECT_THAT(error_of([&] { nccl.connect(*devices_[0], nccl.new_id(), 2, 2); }), HasSubstr("no rank 2 among 2"));
}

TEST_P(MockNccl, ALibraryThatIsOldAbsentOrForeignIsNamedWithARemedy) {
  open(1);
  const auto refusal = [&] { return error_of([&] { Nccl(devices_[0]->info()).describe(); }); };
  for (const auto& [code, text] : {std::pair{"21304", "2.13.4"}, {"2804", "2.8.4"}}) {
    const ScopedVariable old("TW_MOCK_NCCL_VERSION", code);
    EXPECT_THAT(refusal(), AllOf(HasSubstr("2.14.0 or later"), HasSubstr("is only " + pick("NCCL ", "RCCL ") + text)));
  }
  const ScopedVariable absent(variable_, "/no/such/library.so");
  EXPECT_THAT(refusal(), AllOf(HasSubstr("install"), HasSubstr(variable_), HasSubstr("cannot load /no/such/")));
  const ScopedVariable foreign(variable_, "libm.so.6");
  EXPECT_THAT(refusal(), HasSubstr("libm.so.6 has no function ncclGetVersion"));
  EXPECT_EQ(error_of([] { Nccl({.name = "cpu"}).describe(); }), "cpu has neither NCCL nor RCCL");
}

TEST(RealNccl, LoadsAndGivesItsVersion) {
  const auto found = find_libraries({.names = {"libnccl.so.2"}, .sdk_roots = {"usr/local/cuda"}});
  if (found.empty()) GTEST_SKIP() << "NCCL is not installed";
  const ScopedVariable named("TILEWRIGHT_NCCL", found[0]);
  EXPECT_THAT(Nccl({.platform = Platform::cuda}).describe(), ::testing::MatchesRegex(R"(NCCL 2\.[0-9]+\.[0-9]+)"));
}

}  // namespace
}  // namespace tilewright
