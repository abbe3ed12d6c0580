#include <chrono>
#include <future>
#include <thread>
#include <utility>
#include <vector>

#include "engine/collectives/nccl.h"
#include "engine/collectives/nccl_api.h"
#include "support/error.h"
#include "support/log.h"

namespace tilewright {
namespace {

using Parts = std::span<const Tensor>;

constexpr std::chrono::seconds kLongestClose{5};

size_t count_of(const Tensor& tensor) { return static_cast<size_t>(tensor.elements()); }
size_t bytes_of(const Tensor& tensor) { return count_of(tensor) * size_of(tensor.dtype); }

int summed_type(const Tensor& tensor) {
  if (tensor.dtype == DType::bf16) return NcclApi::kBfloat16;
  if (tensor.dtype == DType::fp16) return NcclApi::kFloat16;
  fail(ErrorKind::internal, "ranks sum bf16 or fp16, not {}", tensor.describe());
}

// Whether they are the equal slices of one array, which is all that ncclAllGather and ncclReduceScatter take.
bool are_even_slices(Parts parts) {
  const size_t bytes = bytes_of(parts[0]);
  for (size_t r = 1; r < parts.size(); ++r) {
    if (bytes_of(parts[r]) != bytes || parts[r].data != parts[r - 1].as<std::byte>() + bytes) return false;
  }
  return bytes != 0;
}

// Programmatic dependent launch (PDL) needs no care here: a kernel that asks for it waits by itself for the one before,
// whoever launched that.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(std::shared_ptr<const NcclApi> api, Device& device, const NcclApi::UniqueId& id, int ranks, int rank)
      : api_(std::move(api)),
        device_(device),
        name_(fmt::format("rank {} of {} on {}", rank, ranks, device.info().name)),
        ranks_(ranks),
        rank_(rank) {
    const auto current = device_.make_current();
    api_->check(name_, api_->init_rank, &handle_, ranks, id, rank);
  }

  ~NcclCommunicator() override {
    try {
      close();
    } catch (const std::exception& error) {
      log_at(LogLevel::warning, "{}", error.what());
    }
  }

  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  void all_reduce(const Tensor& values, Stream stream) override {
    if (values.elements() == 0) return;
    const auto current = device_.make_current();
    call(api_->all_reduce, stream, values.data, values.data, count_of(values), summed_type(values), NcclApi::kSum);
  }

  void reduce_scatter(Parts parts, Stream stream) override {
    require_one_for_each_rank(parts);
    const auto current = device_.make_current();
    if (are_even_slices(parts)) {
      const Tensor& own = parts[rank_];
      return call(api_->reduce_scatter, stream, parts[0].data, own.data, count_of(own), summed_type(own),
                  NcclApi::kSum);
    }
    in_one_group([&](int root) {
      const Tensor& part = parts[root];
      if (part.elements() == 0) return;
      call(api_->reduce, stream, part.data, part.data, count_of(part), summed_type(part), NcclApi::kSum, root);
    });
  }

  void all_gather(Parts parts, Stream stream) override {
    require_one_for_each_rank(parts);
    const auto current = device_.make_current();
    if (are_even_slices(parts)) {
      return call(api_->all_gather, stream, parts[rank_].data, parts[0].data, bytes_of(parts[0]), NcclApi::kUint8);
    }
    in_one_group([&](int root) {
      const Tensor& part = parts[root];
      if (part.elements() != 0)
        call(api_->broadcast, stream, part.data, part.data, bytes_of(part), NcclApi::kUint8, root);
    });
  }

  void all_to_all(Parts sent, Parts received, Stream stream) override {
    require_one_for_each_rank(sent);
    require_one_for_each_rank(received);
    const auto current = device_.make_current();
    in_one_group([&](int peer) {
      const Tensor &out = sent[peer], &in = received[peer];
      if (out.elements() != 0) call(api_->send, stream, out.data, bytes_of(out), NcclApi::kUint8, peer);
      if (in.elements() != 0) call(api_->receive, stream, in.data, bytes_of(in), NcclApi::kUint8, peer);
    });
  }

  bool can_be_captured() const override { return true; }

 private:
  // ncclCommDestroy waits for the peers. ncclCommAbort doesn't, but it waits for graphs that hold a call and for the
  // kernels of other communicators, so it gets a thread that can be left behind.
  void close() {
    std::promise<void> has_card;
    std::future<void> needs_device_no_more = has_card.get_future();
    std::packaged_task<void(std::promise<void>)> abort(
        [&device = device_, api = api_, name = name_, handle = handle_](std::promise<void> entered) {
          // Otherwise NCCL would end by selecting the first card, which creates a context there.
          const auto current = device.make_current();
          entered.set_value();
          api->check(name, api->abort, handle);
        });
    std::future<void> closed = abort.get_future();
    std::thread(std::move(abort), std::move(has_card)).detach();
    needs_device_no_more.wait();
    if (closed.wait_for(kLongestClose) == std::future_status::timeout) {
      fail(ErrorKind::device, "{}: {} has not returned in {} s", name_, api_->abort.name, kLongestClose.count());
    }
    closed.get();
  }

  void require_one_for_each_rank(Parts parts) const {
    if (std::ssize(parts) != ranks_) fail(ErrorKind::internal, "{}: a collective has {} parts", name_, parts.size());
  }

  template <class Signature, class... Args>
  void call(const EntryPoint<Signature>& entry, Stream stream, Args... args) const {
    api_->check(name_, entry, args..., handle_, stream);
  }

  // Fuses the calls that `calls_for` makes for each rank, so that none waits for another.
  template <class Calls>
  void in_one_group(const Calls& calls_for) const {
    api_->check(name_, api_->group_start);
    try {
      for (int rank = 0; rank < ranks_; ++rank) calls_for(rank);
    } catch (...) {
      // Or this thread's later calls would join the group, and never start.
      api_->group_end.call();
      throw;
    }
    api_->check(name_, api_->group_end);
  }

  std::shared_ptr<const NcclApi> api_;
  Device& device_;
  std::string name_;
  int ranks_;
  int rank_;
  NcclApi::Handle handle_ = nullptr;
};

// The first call of a kind, and the first message between two ranks, may set up connections and take device memory.
void warm_up(Communicator& communicator, Device& device, int ranks) {
  constexpr int64_t kPartElements = 128;
  const OwnedStream stream(device);
  const int64_t rows = int64_t{2} * ranks;
  const DeviceBuffer memory(device, rows * kPartElements * size_of(DType::bf16));
  const Tensor all = Tensor::dense(memory.data(), DType::bf16, {rows, kPartElements});
  std::vector<Tensor> adjacent, even_rows, odd_rows;
  for (int64_t r = 0; r < ranks; ++r) {
    adjacent.push_back(all.slice(0, r, 1));
    even_rows.push_back(all.slice(0, 2 * r, 1));
    odd_rows.push_back(all.slice(0, 2 * r + 1, 1));
  }
  device.fill(memory.data(), 0, memory.bytes(), stream.get());
  communicator.all_reduce(all, stream.get());
  for (const Parts parts : {Parts(adjacent), Parts(even_rows)}) {
    communicator.reduce_scatter(parts, stream.get());
    communicator.all_gather(parts, stream.get());
  }
  communicator.all_to_all(even_rows, odd_rows, stream.get());
  device.synchronize(stream.get());
}

}  // namespace

std::unique_ptr<Communicator> Nccl::connect(Device& device, std::string_view id, int ranks, int rank) const {
  NcclApi::UniqueId unique_id{};
  if (id.size() != unique_id.bytes.size()) {
    fail(ErrorKind::invalid_input, "an id of {} has {} bytes, not {}", describe(), unique_id.bytes.size(), id.size());
  }
  if (rank < 0 || rank >= ranks) fail(ErrorKind::invalid_input, "there is no rank {} among {}", rank, ranks);
  id.copy(unique_id.bytes.data(), id.size());
  auto communicator = std::make_unique<NcclCommunicator>(api_, device, unique_id, ranks, rank);
  warm_up(*communicator, device, ranks);
  return communicator;
}

}  // namespace tilewright
