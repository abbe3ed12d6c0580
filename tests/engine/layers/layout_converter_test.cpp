#include "engine/layers/layout_converter.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "backends/host_device.h"
#include "engine/collectives/communicators.h"
#include "engine/collectives/host_communicator.h"
#include "engine/run/prepare_all.h"

namespace tilewright::test {
namespace {

constexpr int64_t kHidden = 24, kRoom = 64;
constexpr std::array kLayouts{Layout::replicated, Layout::grouped, Layout::scattered};

// Carries what MPI would, between threads.
class Post {
 public:
  HostExchange for_rank(int rank, int first) {
    return [this, rank, first](std::span<const Transfer> sent, std::span<const Transfer> received) {
      std::unique_lock lock(mutex_);
      for (const auto& [peer, bytes] : sent) boxes_[{rank, first + peer}].emplace_back(bytes.begin(), bytes.end());
      arrival_.notify_all();
      for (const auto& [peer, bytes] : received) {
        auto& box = boxes_[{first + peer, rank}];
        arrival_.wait(lock, [&] { return !box.empty(); });
        ASSERT_EQ(box.front().size(), bytes.size());
        std::ranges::copy(box.front(), bytes.begin());
        box.pop_front();
      }
    };
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrival_;
  std::map<std::pair<int, int>, std::deque<std::vector<std::byte>>> boxes_;
};

// Its tensors must be copied to the host and back, as a GPU's.
struct DistantDevice final : HostDevice {
  bool shares_host_memory() const override { return false; }
  const DeviceInfo& info() const override { return description; }
  Function load(std::string_view, std::string_view, int, int) override { return {}; }
  void launch(const Function&, int64_t, const void*, size_t, Stream) override {}
  double time_us(Stream, const std::function<void()>&) override { return 0; }

  DeviceInfo description;
};

enum class Path { in_place, through_host, in_fixed_order };

struct Split {
  int ranks;
  std::vector<int64_t> group_rows;
};

// For each row, whether the rank holds it. A group deals its rows out in runs, the longer ones first.
std::vector<bool> held_rows(const Split& split, Layout layout, int rank) {
  const int group_ranks = split.ranks / static_cast<int>(split.group_rows.size());
  std::vector<bool> held;
  for (int group = 0; group < std::ssize(split.group_rows); ++group) {
    std::vector<int> owners(split.group_rows[group]);
    for (size_t row = 0; row < owners.size(); ++row)
      owners[row] = group * group_ranks + static_cast<int>(row) % group_ranks;
    std::ranges::sort(owners);
    for (const int owner : owners) {
      held.push_back(layout == Layout::replicated || owner == rank ||
                     (layout == Layout::grouped && rank / group_ranks == group));
    }
  }
  return held;
}

// Small whole numbers, whose sums are exact in bf16.
double term(int rank, int64_t row, int64_t column) {
  return static_cast<double>((rank * 7 + row * 3 + column) % 23 - 11);
}

double expected_value(const Split& split, Layout from, bool is_partial, int64_t row, int64_t column) {
  if (!is_partial) return term(0, row, column);
  double sum = 0;
  for (int rank = 0; rank < split.ranks; ++rank) sum += held_rows(split, from, rank)[row] ? term(rank, row, column) : 0;
  return sum;
}

class Rank {
 public:
  Rank(Runtime& runtime, Post& post, const Split& split, int rank, Path path)
      : split_(split),
        rank_(rank),
        builder_({.step_tokens = 16, .deterministic = path == Path::in_fixed_order}, Precision({}, {}, {}),
                 {Platform::hip, {split.ranks, std::ssize(split.group_rows), true}, rank}),
        convert_(builder_, kHidden) {
    prepare_all(runtime, builder_.operations(), RunOptions().progress);
    for (ModelBuilder::Memory& memory : builder_.memory()) {
      memory.tensor.data = buffers_.emplace_back(runtime.device(), memory.tensor.extent_bytes()).data();
    }
    room_ = Tensor::dense(buffers_.emplace_back(runtime.device(), kRoom * kHidden * 2).data(), DType::bf16,
                          {kRoom, kHidden});
    Device& device = path == Path::through_host ? distant_ : runtime.device();
    const auto count = static_cast<int>(builder_.attention_group().ranks);
    comms_ = Communicators(host_communicator(device, split.ranks, rank, post.for_rank(rank, 0)),
                           host_communicator(device, count, rank % count, post.for_rank(rank, rank / count * count)));
    queue_ = {.device = &runtime.device(), .comms = &comms_};
  }

  void check(Layout from, bool is_partial, Layout to) {
    SCOPED_TRACE(fmt::format("rank {}, from layout {}{} to {}", rank_, static_cast<int>(from),
                             is_partial ? ", partial," : "", static_cast<int>(to)));
    const std::vector<bool> before = held_rows(split_, from, rank_), after = held_rows(split_, to, rank_);
    for (int64_t i = 0; i < kRoom * kHidden; ++i) {
      const int64_t row = i / kHidden, column = i % kHidden;
      const bool is_held = row < std::ssize(before) && before[row];
      store_value(DType::bf16, room_.address(row, column), is_held ? term(is_partial ? rank_ : 0, row, column) : NAN);
    }
    const HiddenStates result = convert_(queue_, {room_, split_.group_rows, from, is_partial}, to);
    EXPECT_EQ(result.layout, to);
    EXPECT_FALSE(result.is_partial);
    const Tensor rows = convert_.rows_of(result);
    EXPECT_EQ(rows.shape[0], std::ranges::count(after, true));
    const int64_t first = std::ranges::find(after, true) - after.begin();
    for (int64_t i = 0; i < rows.elements(); ++i) {
      ASSERT_EQ(load_value(DType::bf16, rows.address(i / kHidden, i % kHidden)),
                expected_value(split_, from, is_partial, first + i / kHidden, i % kHidden));
    }
  }

 private:
  const Split& split_;
  int rank_;
  ModelBuilder builder_;
  LayoutConverter convert_;
  DistantDevice distant_;
  std::vector<DeviceBuffer> buffers_;
  Tensor room_;
  Communicators comms_;
  Queue queue_;
};

void check_every_pair(Rank& rank) {
  for (const Layout from : kLayouts) {
    for (const Layout to : kLayouts) {
      rank.check(from, false, to);
      rank.check(from, true, to);
    }
  }
}

std::string name_of_path(const testing::TestParamInfo<Path>& test) {
  return std::array{"InPlace", "ThroughHost", "InFixedOrder"}[static_cast<int>(test.param)];
}

class Layouts : public testing::TestWithParam<Path> {};
INSTANTIATE_TEST_SUITE_P(Paths, Layouts, testing::Values(Path::in_place, Path::through_host, Path::in_fixed_order),
                         name_of_path);

TEST_P(Layouts, EveryPairConvertsWithUnevenAndIdleGroups) {
  Runtime runtime("cpu");
  const std::vector<Split> splits{{1, {3}},    {3, {7}},          {4, {1}},
                                  {4, {3, 4}}, {6, {0, 16}},      {6, {5, 0, 1}},
                                  {4, {0, 0}}, {4, {2, 0, 9, 1}}, {8, {0, 0, 0, 1, 0, 0, 0, 0}}};
  for (const Split& split : splits) {
    Post post;
    std::deque<Rank> ranks;
    for (int rank = 0; rank < split.ranks; ++rank) ranks.emplace_back(runtime, post, split, rank, GetParam());
    std::vector<std::jthread> threads;
    threads.reserve(ranks.size());
    for (Rank& rank : ranks) threads.emplace_back(check_every_pair, std::ref(rank));
  }
}

}  // namespace
}  // namespace tilewright::test
