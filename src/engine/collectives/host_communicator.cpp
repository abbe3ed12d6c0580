#include "engine/collectives/host_communicator.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "backends/emu/graph.h"
#include "engine/collectives/host_sum.h"
#include "engine/config/parallelism.h"

namespace tilewright {
namespace {

using Tensors = std::vector<Tensor>;

std::span<std::byte> bytes_of(const Tensor& tensor) {
  return {tensor.as<std::byte>(), static_cast<size_t>(tensor.elements() * size_of(tensor.dtype))};
}

// For tensors in the host's memory.
class Collectives {
 public:
  Collectives(int ranks, int rank, HostExchange exchange)
      : ranks_(ranks), rank_(rank), exchange_(std::move(exchange)) {}

  int rank() const { return rank_; }

  void all_reduce(const Tensor& values) {
    const Tensor flat = Tensor::dense(values.data, values.dtype, {values.elements()});
    Tensors parts;
    for (int rank = 0; rank < ranks_; ++rank) {
      const Range part = even_partition(flat.shape[0], ranks_, rank);
      parts.push_back(flat.slice(0, part.first, part.count));
    }
    reduce_scatter(parts);
    all_gather(parts);
  }

  void reduce_scatter(const Tensors& parts) {
    const Tensor& own = parts[rank_];
    terms_.resize(std::max<size_t>(terms_.size(), own.elements() * ranks_));
    Tensors received;
    std::vector<const uint16_t*> terms;
    for (int rank = 0; rank < ranks_; ++rank) {
      received.push_back(Tensor::dense(terms_.data() + rank * own.elements(), own.dtype, {own.elements()}));
      terms.push_back((rank == rank_ ? own : received.back()).as<uint16_t>());
    }
    exchange_with_peers(parts, received);
    cpu::sum_terms(terms, own.dtype, own.elements(), own.as<uint16_t>());
  }

  void all_gather(const Tensors& parts) { exchange_with_peers(Tensors(ranks_, parts[rank_]), parts); }

  void all_to_all(const Tensors& sent, const Tensors& received) {
    std::ranges::copy(bytes_of(sent[rank_]), received[rank_].as<std::byte>());
    exchange_with_peers(sent, received);
  }

 private:
  void exchange_with_peers(const Tensors& sent, const Tensors& received) {
    std::vector<Transfer> outgoing, incoming;
    // Each begins with its neighbour, so that all don't send to one at once.
    for (int distance = 1; distance < ranks_; ++distance) {
      const int peer = (rank_ + distance) % ranks_;
      outgoing.push_back({peer, bytes_of(sent[peer])});
      incoming.push_back({peer, bytes_of(received[peer])});
    }
    exchange_(outgoing, incoming);
  }

  int ranks_, rank_;
  HostExchange exchange_;
  std::vector<uint16_t> terms_;
};

Tensors copy_of(std::span<const Tensor> tensors) { return {tensors.begin(), tensors.end()}; }

// For `cpu` and `emu`. An emulated graph holds these calls, as a real one would hold NCCL's.
class InPlace final : public Communicator {
 public:
  explicit InPlace(Collectives collectives) : host_(std::move(collectives)) {}

  void all_reduce(const Tensor& values, Stream) override {
    emu::run_or_capture([this, values] { host_.all_reduce(values); });
  }

  void reduce_scatter(std::span<const Tensor> parts, Stream) override {
    emu::run_or_capture([this, parts = copy_of(parts)] { host_.reduce_scatter(parts); });
  }

  void all_gather(std::span<const Tensor> parts, Stream) override {
    emu::run_or_capture([this, parts = copy_of(parts)] { host_.all_gather(parts); });
  }

  void all_to_all(std::span<const Tensor> sent, std::span<const Tensor> received, Stream) override {
    emu::run_or_capture([this, from = copy_of(sent), to = copy_of(received)] { host_.all_to_all(from, to); });
  }

  bool can_be_captured() const override { return true; }

 private:
  Collectives host_;
};

// Host copies of tensors on a GPU.
class StagedTensors {
 public:
  StagedTensors(Device& device, std::span<const Tensor> tensors, Stream stream)
      : device_(device), stream_(stream), originals_(tensors), staged_(copy_of(tensors)) {
    for (Tensor& staged : staged_) staged.data = memory_.emplace_back(bytes_of(staged).size()).data();
  }

  const Tensors& on_host() const { return staged_; }

  void to_host(size_t index) {
    const auto bytes = bytes_of(staged_[index]);
    if (!bytes.empty()) device_.copy_to_host(bytes.data(), originals_[index].data, bytes.size(), stream_);
  }

  void to_device(size_t index) {
    const auto bytes = bytes_of(staged_[index]);
    if (!bytes.empty()) device_.copy_to_device(originals_[index].data, bytes.data(), bytes.size(), stream_);
  }

  void all_to_host() {
    for (size_t index = 0; index < staged_.size(); ++index) to_host(index);
  }

  void all_to_device() {
    for (size_t index = 0; index < staged_.size(); ++index) to_device(index);
  }

 private:
  Device& device_;
  Stream stream_;
  std::span<const Tensor> originals_;
  Tensors staged_;
  std::vector<std::vector<std::byte>> memory_;
};

class ThroughHost final : public Communicator {
 public:
  ThroughHost(Device& device, Collectives collectives) : device_(device), host_(std::move(collectives)) {}

  void all_reduce(const Tensor& values, Stream stream) override {
    StagedTensors staged(device_, {&values, 1}, stream);
    staged.all_to_host();
    host_.all_reduce(staged.on_host().front());
    staged.all_to_device();
  }

  void reduce_scatter(std::span<const Tensor> parts, Stream stream) override {
    StagedTensors staged(device_, parts, stream);
    staged.all_to_host();
    host_.reduce_scatter(staged.on_host());
    staged.to_device(host_.rank());
  }

  void all_gather(std::span<const Tensor> parts, Stream stream) override {
    StagedTensors staged(device_, parts, stream);
    staged.to_host(host_.rank());
    host_.all_gather(staged.on_host());
    staged.all_to_device();
  }

  void all_to_all(std::span<const Tensor> sent, std::span<const Tensor> received, Stream stream) override {
    StagedTensors from(device_, sent, stream), to(device_, received, stream);
    from.all_to_host();
    host_.all_to_all(from.on_host(), to.on_host());
    to.all_to_device();
  }

  bool can_be_captured() const override { return false; }

 private:
  Device& device_;
  Collectives host_;
};

}  // namespace

std::unique_ptr<Communicator> host_communicator(Device& device, int ranks, int rank, HostExchange exchange) {
  Collectives collectives(ranks, rank, std::move(exchange));
  if (device.shares_host_memory()) return std::make_unique<InPlace>(std::move(collectives));
  return std::make_unique<ThroughHost>(device, std::move(collectives));
}

}  // namespace tilewright
